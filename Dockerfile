# Any image with Python 3.11 or newer and its venv module will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
RUN python -m venv /opt/batchwell
WORKDIR /src
COPY . .
RUN /opt/batchwell/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home batchwell \
    && install -d -o batchwell -g batchwell /data /var/cache/numba
COPY --from=build /opt/batchwell /opt/batchwell
ENV PATH=/opt/batchwell/bin:$PATH PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/var/cache/numba
# Numba reads its cache only from a writable directory, so the server's user must own it.
USER 10001
RUN python -m batchwell._transforms.precompile

# An example client, for compose's `train` profile. Only this image has TensorFlow.
FROM runtime AS train
USER root
COPY constraints.txt examples/remote_train.py /app/
RUN pip install --no-cache-dir --constraint /app/constraints.txt tensorflow
USER 10001
CMD ["python", "/app/remote_train.py"]

FROM runtime AS server
ENV BATCHWELL_DATA_DIR=/data BATCHWELL_HOST=0.0.0.0
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s CMD ["python", "-c", \
    "import os, urllib3; env = os.environ.get; \
    url = ('https' if env('BATCHWELL_TLS_CERT') else 'http') + '://127.0.0.1:' + (env('BATCHWELL_PORT') or '8000'); \
    assert urllib3.PoolManager(cert_reqs='NONE', retries=False).request('GET', url + '/healthz').status == 200"]
ENTRYPOINT ["batchwell"]
CMD ["serve"]
