"""A FastAPI route that returns constant bytes: the most that any route could do."""

from functools import cache

import uvicorn
from fastapi import FastAPI, Request, Response

from batchwell_service.server.process import find_free_port

app = FastAPI()
create_body = cache(lambda size: b"\1" * int(size))


@app.get("/{size}")
async def get_constant(request: Request) -> Response:
    return Response(create_body(request.path_params["size"]))


port = find_free_port()
print(f"http://127.0.0.1:{port}", flush=True)
uvicorn.run(app, port=port, access_log=False, log_level="error")
