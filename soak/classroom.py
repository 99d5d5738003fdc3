"""The classroom of docs/access.md: a token, a private table, and 30 concurrent clients.

As a script (Linux, root, iproute2) it runs the server and the clients in two network namespaces
that can reach only each other.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from batchwell import BatchwellError, Client
from batchwell_service.server.process import is_listening
from soak.support import BATCHWELL_COMMAND, TOKEN, run_add_command, wait_until

CLIENT_COUNT = 30
SERVER_URL = "http://10.77.0.1:8000"
TABLE = np.random.default_rng(0).integers(0, 1000, (2000, 3))


def add_private_table(source_directory, data_dir):
    lines = ["height,girth,age,species"]
    for height, girth, age in TABLE:
        lines.append(f"{height},{girth},{age},{'oak' if height < 500 else 'ash'}")
    path = source_directory / "trees.csv"
    path.write_text("\n".join(lines))
    run_add_command(data_dir, "trees", path, "--label", "species")


def check_clients_with_token(url=SERVER_URL):
    """Each client receives every training row once per epoch, in its own order."""

    def read_epochs(seed):
        with Client(url, token=TOKEN) as client:
            train = client.batches("trees", seed=seed, normalize="none", fields=("x", "index"))
            for _ in range(3):
                x, index = map(np.concatenate, zip(*train, strict=True))
                assert len(set(index)) == len(index) == 1600
                assert (x == TABLE[index]).all()
            assert sum(len(y) for _, y in client.batches("mnist_sample", seed=seed)) == 5000
        return tuple(index)

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        assert len(set(pool.map(read_epochs, range(CLIENT_COUNT)))) == CLIENT_COUNT
    with pytest.raises(BatchwellError) as caught:
        Client(url).datasets()
    assert caught.value.code == "unauthorized"


def check_client_without_token():
    client = Client(SERVER_URL)
    assert len(client.arrays("iris")[0]) == 90
    with pytest.raises(BatchwellError) as caught:
        client.batches("trees")
    assert caught.value.code == "unknown_dataset"


def wait_for_server():
    wait_until(lambda: is_listening(8000))


def _create_namespaces(stack):
    """Return the command prefixes that run a program on 10.77.0.1 and on 10.77.0.2."""

    def run_ip(arguments):
        subprocess.run(["ip", *arguments.split()], check=True)

    names = [f"batchwell-{role}-{os.getpid()}" for role in ("server", "clients")]
    for name in names:
        run_ip(f"netns add {name}")
        stack.callback(run_ip, f"netns delete {name}")
    run_ip(f"link add veth0 netns {names[0]} type veth peer veth0 netns {names[1]}")
    for host_number, name in enumerate(names, 1):
        run_ip(f"-n {name} address add 10.77.0.{host_number}/24 dev veth0")
        run_ip(f"-n {name} link set veth0 up")
        run_ip(f"-n {name} link set lo up")
    return [["ip", "netns", "exec", name] for name in names]


def _call_in_namespace(command_prefix, function, env):
    code = f"from soak import classroom; classroom.{function.__name__}()"
    subprocess.run([*command_prefix, sys.executable, "-c", code], env=env, check=True, timeout=120)


def main():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        server_prefix, client_prefix = _create_namespaces(stack)
        add_private_table(directory, directory / "data")
        env = os.environ | {
            "BATCHWELL_HOST": "0.0.0.0",  # As in the image.
            "BATCHWELL_DATA_DIR": str(directory / "data"),
            "BATCHWELL_CACHE_DIR": str(directory / "cache"),
            "BATCHWELL_OFFLINE": "1",
            "BATCHWELL_TOKEN": "",
            "no_proxy": "*",
        }
        command = [*server_prefix, *BATCHWELL_COMMAND, "serve"]
        for token, check in [(TOKEN, check_clients_with_token), ("", check_client_without_token)]:
            with subprocess.Popen(command, env=env | {"BATCHWELL_TOKEN": token}) as server:
                try:
                    _call_in_namespace(server_prefix, wait_for_server, env)
                    _call_in_namespace(client_prefix, check, env)
                finally:
                    server.terminate()
    print(f"{CLIENT_COUNT} remote clients read the private table; without a token, only built-ins.")


if __name__ == "__main__":
    main()
