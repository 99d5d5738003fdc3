"""One worker process: the app under uvicorn, on the supervisor's socket."""

import socket

from batchwell_service.open_files import raise_open_file_limit
from batchwell_service.server.child_processes import RunConfig

SHUTDOWN_TIMEOUT_SECONDS = 1  # Endless streams never finish, and their clients resume.
KEEP_ALIVE_TIMEOUT_SECONDS = 75
MAX_NON_STREAM_CONNECTIONS = 4096  # Each may buffer one small batch.


def run_worker(config: RunConfig, listener: socket.socket) -> None:
    # Imported here to keep them out of the supervisor, and because prometheus-client reads
    # PROMETHEUS_MULTIPROC_DIR on import.
    import uvicorn

    from batchwell_service.server.app import create_app
    from batchwell_service.server.catalog import Catalog
    from batchwell_service.server.connections import BoundedHttp

    settings = config.settings
    max_connections = settings.max_streams + MAX_NON_STREAM_CONNECTIONS
    raise_open_file_limit(2 * max_connections)
    catalog = Catalog(settings, config.run_directory, config.dataset_names)
    uvicorn_config = uvicorn.Config(
        create_app(settings, catalog),
        workers=settings.workers,
        http=BoundedHttp,
        ws="none",
        limit_concurrency=max_connections,
        log_config=None,
        access_log=False,
        server_header=False,
        root_path=settings.root_path,
        timeout_keep_alive=KEEP_ALIVE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    uvicorn.Server(uvicorn_config).run(sockets=[listener])
