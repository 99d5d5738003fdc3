"""Helpers of the streaming tests."""

import re

import numpy as np

from tests.support import encode_image, send_get_request


def count_sent_bytes(server, batches):
    """Consume `batches`, and return the number of body bytes that `server` sent meanwhile."""

    def read_counter():
        text = send_get_request(f"{server.url}/metrics").data.decode()
        total = re.search(r"^batchwell_bytes_total (.+)", text, re.MULTILINE)[1]
        return float(total), len(text)

    total_before, metrics_bytes = read_counter()
    list(batches)
    return read_counter()[0] - total_before - metrics_bytes


def create_photo_fields(row_count):
    """Return arguments of `make_dataset` for encoded images and masks of varying sizes."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(20, 40, (row_count, 2))
    images = [encode_image(rng.integers(0, 256, (*size, 3), np.uint8), "JPEG") for size in sizes]
    masks = [encode_image(rng.integers(0, 4, size, np.uint8)) for size in sizes]
    labels = np.arange(row_count) % 3
    return {"x": images, "y": labels, "fields": {"mask": masks}, "kinds": {"mask": "mask"}}
