"""Helpers of the transport tests."""

from batchwell import Client


def create_response(status, *headers, body=b""):
    lines = [f"HTTP/1.1 {status} Status", "Connection: close", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def open_faulty_stream(proxy, faults, name="iris", split="train", *, cache=False, **client_options):
    """Return a stream whose next connections through `proxy` get `faults`."""
    proxy.faults = iter(())
    client = Client(proxy.url, **client_options)
    batches = client.batches(name, split, seed=0, cache=cache)
    client.close()
    proxy.faults = iter(faults)
    return batches
