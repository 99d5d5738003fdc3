"""The process behind `batchwell.start_server()`. It exits when its stdin is closed.

It prints one JSON line: {"url": ...} once it accepts connections, or {"error": ...}.
"""

import json
import os
import signal
import sys
from threading import Thread

from batchwell._core.errors import BatchwellError
from batchwell_service.server.child_processes import RunConfig, exit_on_termination_signals
from batchwell_service.server.run_directory import create_run_directory
from batchwell_service.server.runner import check_data_directory, run_server
from batchwell_service.settings import Settings


def main() -> None:
    exit_on_termination_signals()
    Thread(target=_exit_when_stdin_closes, daemon=True).start()
    try:
        settings = Settings(host="127.0.0.1", port=0, root_path="", tls_cert=None, tls_key=None)
        check_data_directory(settings.data_dir)
        with create_run_directory() as run_directory:
            run_server(RunConfig(settings, run_directory, verbose=False), on_ready=_print_url)
    except BatchwellError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        sys.exit(1)


def _print_url(url: str) -> None:
    print(json.dumps({"url": url}), flush=True)


def _exit_when_stdin_closes() -> None:
    # Not sys.stdin.read(): a worker forked while this thread holds its lock would deadlock.
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
