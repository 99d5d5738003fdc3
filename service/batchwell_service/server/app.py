"""The app factory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST

from batchwell import __version__
from batchwell_service.server import metrics, pages, problems
from batchwell_service.server.access import AccessMiddleware
from batchwell_service.server.catalog import Catalog
from batchwell_service.server.executors import Executors
from batchwell_service.server.json_response import JsonLine
from batchwell_service.server.responses import StreamLimiter
from batchwell_service.server.routes import ROUTES
from batchwell_service.settings import Settings

EVICTION_INTERVAL_SECONDS = 10
MALLOC_THRESHOLD_BYTES = 16 << 20

monitoring_router = APIRouter(default_response_class=JsonLine)


def create_app(settings: Settings, catalog: Catalog) -> FastAPI:
    app = FastAPI(
        title="batchwell",
        version=__version__,
        summary="Shuffled batches over HTTP. A batch is a pure function of its URL.",
        docs_url=None,  # FastAPI's own pages load their scripts from another host.
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_manage_lifespan,
    )
    app.state.settings = settings
    app.state.catalog = catalog
    app.state.executors = Executors()
    app.state.stream_limiter = StreamLimiter(settings.max_streams)
    app.router.routes += ROUTES  # `include_router` would add a layer to each request.
    app.router.routes += monitoring_router.routes
    app.include_router(pages.router)
    problems.install_handlers(app)
    app.add_middleware(AccessMiddleware, settings=settings)
    app.add_middleware(metrics.MetricsMiddleware)
    # After freeing a block of this size, glibc keeps smaller ones instead of unmapping them.
    # Chunks then cause no page faults, which doubles the throughput.
    bytes(MALLOC_THRESHOLD_BYTES)
    return app


@monitoring_router.get("/healthz", name="healthz", summary="Is the server alive?")
async def get_health() -> dict[str, str]:
    """Needs no token."""
    return {"status": "ok"}


@monitoring_router.get("/readyz", name="readyz", summary="Can the server take requests?")
async def get_readiness() -> dict[str, str]:
    """Needs no token. A pending or failed download does not make the server unready."""
    return {"status": "ready"}


@monitoring_router.get(
    "/metrics", name="prometheus", summary="Prometheus metrics", response_class=Response
)
def get_metrics() -> Response:
    """Rows, bytes, open streams, errors and latency, summed over all workers."""
    return Response(metrics.render_metrics(), media_type=CONTENT_TYPE_LATEST)


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    eviction = asyncio.create_task(_evict_periodically(app.state.catalog))
    yield
    eviction.cancel()


async def _evict_periodically(catalog: Catalog) -> None:
    while True:
        await asyncio.sleep(EVICTION_INTERVAL_SECONDS)
        await run_in_threadpool(catalog.evict_changed)
