"""Prometheus metrics, summed over all workers."""

import os
from time import perf_counter

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_IS_MULTIPROCESS = "PROMETHEUS_MULTIPROC_DIR" in os.environ
_REGISTRY = CollectorRegistry()

ROWS = Counter("batchwell_rows", "Rows sent.", ["dataset"], registry=_REGISTRY)
BYTES = Counter("batchwell_bytes", "Bytes of response bodies sent.", registry=_REGISTRY)
ERRORS = Counter("batchwell_errors", "Requests rejected or failed.", ["code"], registry=_REGISTRY)
STREAMS = Gauge(
    "batchwell_open_streams", "Streams open now.", multiprocess_mode="livesum", registry=_REGISTRY
)
LATENCY = Histogram(
    "batchwell_latency_seconds",
    "From a request to the start of its response.",
    ["route"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
    registry=_REGISTRY,
)


def render_metrics() -> bytes:
    if not _IS_MULTIPROCESS:
        return generate_latest(_REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


class MetricsMiddleware:
    """Counts the bytes of each response, and measures the time until it starts."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = perf_counter()

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route_name = getattr(scope.get("route"), "name", "other")
                LATENCY.labels(route_name).observe(perf_counter() - start_time)
            elif body := message.get("body"):
                BYTES.inc(len(body))
            await send(message)

        await self._app(scope, receive, record_and_send)
