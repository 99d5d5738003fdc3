"""A TCP proxy on loopback that injects one fault into each new connection."""

import socket
import struct
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from typing import Literal, NamedTuple

UNLIMITED_BYTES = 1 << 60


class Fault(NamedTuple):
    """What happens after `after_bytes` of the responses. `flip` inverts one bit and continues."""

    kind: Literal["cut", "reset", "stall", "flip"]
    after_bytes: int


class FaultProxy(ThreadingTCPServer):
    """Each connection takes the next item of `faults`: a `Fault`, or the bytes of a response.

    Once `faults` is exhausted, connections are relayed unchanged.
    """

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.upstream_port = server.port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults = iter(())

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _RelayHandler(BaseRequestHandler):
    def handle(self):
        fault = next(self.server.faults, Fault("cut", UNLIMITED_BYTES))
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            if isinstance(fault, bytes):
                self.request.recv(1 << 16)
                self.request.sendall(fault)
            else:
                self._relay_responses(fault)

    def _relay_responses(self, fault):
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            request_thread = Thread(target=self._relay_requests, args=(upstream,), daemon=True)
            request_thread.start()
            reached_fault = _copy_bytes(upstream, self.request, fault.after_bytes)
            if reached_fault and fault.kind == "stall":
                request_thread.join()  # Returns when the client disconnects.
            if reached_fault and fault.kind == "flip":
                self.request.sendall(bytes(byte ^ 1 for byte in upstream.recv(1)))
                _copy_bytes(upstream, self.request, UNLIMITED_BYTES)
            self.request.shutdown(socket.SHUT_RD)
            request_thread.join()
        if fault.kind == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.close()

    def _relay_requests(self, upstream):
        with suppress(OSError):
            _copy_bytes(self.request, upstream, UNLIMITED_BYTES)
        with suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)


def _copy_bytes(source, destination, byte_count):
    """Copy up to `byte_count` bytes, and return whether `source` had that many."""
    while byte_count and (data := source.recv(min(byte_count, 1 << 18))):
        destination.sendall(data)
        byte_count -= len(data)
    return byte_count == 0
