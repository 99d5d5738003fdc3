"""A 1 Gb/s link between two network namespaces. It needs root and iproute2."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

SERVER_HOST, CLIENT_HOST = "10.231.0.1", "10.231.0.2"
LINK_BYTES_PER_SECOND = 125e6


@contextmanager
def create_link() -> Iterator[list[list[str]]]:
    """Yield the command prefixes that run a program at the server's and the client's end."""
    namespaces = [f"batchwell-{os.getpid()}-{end}" for end in ("server", "client")]
    with ExitStack() as stack:
        for namespace in namespaces:
            _run_ip(f"netns add {namespace}")
            stack.callback(_run_ip, f"netns delete {namespace}")
        _run_ip(
            f"link add wire netns {namespaces[0]} type veth peer name wire netns {namespaces[1]}"
        )
        for namespace, host in zip(namespaces, (SERVER_HOST, CLIENT_HOST), strict=True):
            _run_ip(f"-n {namespace} address add {host}/30 dev wire")
            _run_ip(f"-n {namespace} link set wire up")
            _run_ip(f"-n {namespace} link set lo up")
            shaping = "tbf rate 1gbit burst 256kb latency 20ms"
            _run_ip(f"netns exec {namespace} tc qdisc add dev wire root {shaping}")
        yield [["ip", "netns", "exec", namespace] for namespace in namespaces]


def _run_ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
