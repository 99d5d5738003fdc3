"""Schemathesis finds no request, valid or not, to which the server responds with a 5xx."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from soak.support import TOKEN, WRITE_TOKEN, get_metric, run_temporary_server

# With random values, nearly every request would fail at an unknown dataset or fingerprint, and
# every upload at its first byte. An endless stream is valid, but Schemathesis would wait for it.
HOOKS = """
import numpy as np
import schemathesis

from batchwell._core.upload import UploadHeader
from batchwell._publishing.upload import encode_upload

ARRAY = {"name": "x", "role": "array", "type": "numbers"}
PART = {"file": "data", "row_count": 20, "arrays": [ARRAY]}
RARELY_VALID = ("fingerprint", "split", "fit_on", "classes", "partition", "augment", "fields")
UPLOAD = b"".join(encode_upload(UploadHeader(parts=[PART], source="Schemathesis"), [np.eye(20)]))

schemathesis.serializer.alias("application/msgpack", "application/octet-stream")

@schemathesis.hook
def before_call(context, case, kwargs):
    query, name = case.query or {}, str((case.path_parameters or {}).get("name", ""))
    if name and len(name) % 4:
        is_write = case.method.upper() in ("PUT", "DELETE")
        readable_name = ["iris", "mnist_sample"][len(name) % 2]
        case.path_parameters["name"] = "uploaded" if is_write else readable_name
        for option in RARELY_VALID:
            if len(str(query.get(option))) % 4:
                query.pop(option, None)
        if case.method.upper() == "PUT" and len(name) % 2:
            case.body, case.media_type = UPLOAD, "application/msgpack"
    if case.path.endswith("/stream"):
        query.pop("repeat", None)
"""


def run_schemathesis(server, example_count, phases="examples,coverage,fuzzing"):
    """Return the numbers of requests and of rejected ones. `server` must have both tokens."""
    initial_requests = get_metric(server, "latency_seconds_count")
    initial_errors = get_metric(server, "errors_total")
    with TemporaryDirectory() as directory:
        Path(directory, "hooks.py").write_text(HOOKS)
        Path(directory, "schemathesis.toml").write_text('hooks = "hooks"')
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
            f"--header=Authorization: Bearer {WRITE_TOKEN}",
            "--checks=not_a_server_error",
            "--seed=0",
            f"--max-examples={example_count}",
            f"--phases={phases}",
            "--request-timeout=30",
        ]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert get_metric(server, "errors_total", code="internal") == 0  # Includes error frames.
    for route in ("upload", "remove", "versions", "row", "leaks", "summary"):
        assert get_metric(server, "latency_seconds_count", route=route), route
    return {
        "requests": int(get_metric(server, "latency_seconds_count") - initial_requests),
        "rejected": int(get_metric(server, "errors_total") - initial_errors),
    }


if __name__ == "__main__":
    with run_temporary_server(token=TOKEN, write_token=WRITE_TOKEN, log=None) as server:
        print("Schemathesis:", run_schemathesis(server, 500))
