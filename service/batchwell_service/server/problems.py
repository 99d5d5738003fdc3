"""Every error as an RFC 9457 problem document with a stable code."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from batchwell._core.errors import BatchwellError, Code
from batchwell_service.server import metrics
from batchwell_service.server.json_response import JsonLine

log = logging.getLogger("batchwell")

MEDIA_TYPE = "application/problem+json"
# Every other code is a 400.
STATUS_BY_CODE: dict[Code, int] = {
    "unauthorized": 401,
    "read_only": 403,
    "foreign_host": 403,
    "step_out_of_range": 404,
    "unknown_dataset": 404,
    "unknown_route": 404,
    "unknown_split": 404,
    "dataset_exists": 409,
    "fingerprint_mismatch": 409,
    # Not a 5xx: a retry cannot succeed until someone adds the dataset.
    "dataset_unavailable": 409,
    "internal": 500,
    "dataset_preparing": 503,
    "too_many_streams": 503,
    "store_failed": 507,
}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    title: str
    status: int
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="The cause and the fix, for people.")


def create_problem_response(error: BatchwellError, status: int | None = None) -> JsonLine:
    status = status or STATUS_BY_CODE.get(error.code, 400)
    metrics.ERRORS.labels(error.code).inc()
    detail = str(error).encode(errors="replace").decode()  # JSON cannot hold a lone surrogate.
    body = Problem(title=HTTPStatus(status).phrase, status=status, code=error.code, detail=detail)
    return JsonLine(body, status, _HEADERS_BY_STATUS.get(status), MEDIA_TYPE)


def _create_internal_error() -> BatchwellError:
    return BatchwellError("The server failed. Its log has the reason.", "internal")


def to_reported_error(error: Exception) -> BatchwellError:
    """Return the error to send in a body whose status is already sent. Logs an unexpected one."""
    if isinstance(error, BatchwellError):
        return error
    log.error("A response failed after its headers were sent.", exc_info=error)
    return _create_internal_error()


def install_handlers(app: FastAPI) -> None:
    @app.exception_handler(BatchwellError)
    async def handle_batchwell_error(request: Request, error: BatchwellError) -> JsonLine:
        return create_problem_response(error)

    @app.exception_handler(HTTPException)
    async def handle_unknown_route(request: Request, error: HTTPException) -> JsonLine:
        if request.url.path.endswith("/") and error.status_code == 404:
            detail = "No route ends in a slash. Remove it, or start from GET /v1/datasets."
        else:
            detail = f"No route takes {request.method} at this path. Start from GET /v1/datasets."
        unknown_route = BatchwellError(detail, "unknown_route")
        response = create_problem_response(unknown_route, error.status_code)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def handle_unexpected_error(request: Request, error: Exception) -> JsonLine:
        return create_problem_response(_create_internal_error())
