"""Running a server: start-up checks, the socket, background downloads and the workers."""

import logging
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from batchwell._core.errors import BatchwellError
from batchwell_service.server.background_downloads import download_in_background
from batchwell_service.server.child_processes import RunConfig
from batchwell_service.server.logs import configure_logging
from batchwell_service.server.supervisor import WorkerPool
from batchwell_service.settings import PUBLIC_ONLY_HINT, Settings

logger = logging.getLogger("batchwell")


def _log_url(url: str) -> None:
    logger.info("Serving on %s", url)


def run_server(config: RunConfig, on_ready: Callable[[str], None] = _log_url) -> None:
    """Serve until Ctrl-C or SystemExit. `on_ready` gets the URL once connections succeed."""
    settings = config.settings
    configure_logging(settings, verbose=config.verbose)
    check_tls_files(settings)
    if settings.public_only:
        logger.warning(PUBLIC_ONLY_HINT)
    with (
        suppress(KeyboardInterrupt),
        bind_socket(settings) as listener,
        download_in_background(config),
        WorkerPool(config, listener) as pool,
    ):
        pool.start()
        on_ready(_format_url(settings, port=listener.getsockname()[1]))
        pool.replace_dead_workers()


def check_data_directory(data_directory: Path) -> None:
    try:
        with suppress(FileNotFoundError):  # Adding the first dataset creates it.
            next(data_directory.iterdir(), None)
    except OSError as error:
        raise BatchwellError(
            f"Cannot read the data directory {data_directory}: {error.strerror}. "
            "Fix that, or set BATCHWELL_DATA_DIR to another directory."
        ) from error


def check_tls_files(settings: Settings) -> None:
    if settings.tls_cert is None:
        if settings.tls_key is not None:
            raise BatchwellError("--tls-key needs --tls-cert.")
        return
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise BatchwellError(
            f"Cannot load --tls-cert and --tls-key ({error.strerror}). "
            "Pass a PEM certificate and its private key."
        ) from error


def bind_socket(settings: Settings) -> socket.socket:
    """Bind without listening: connections are refused until a worker is ready and listens."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise BatchwellError(
            f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from error
    return listener


def _format_url(settings: Settings, port: int) -> str:
    scheme = "https" if settings.tls_cert else "http"
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    return f"{scheme}://{host}:{port}"
