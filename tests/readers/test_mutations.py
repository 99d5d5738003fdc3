"""Damaged files give rows or a BatchwellError, never another exception."""

import gzip
import os
import random

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell_service.readers.examples import (
    BYTES,
    FLOATS,
    INTEGERS,
    encode_entry,
    encode_example,
)
from batchwell_service.readers.records import frame_record
from tests.readers import samples
from tests.readers.samples import (
    encode_image,
    make_noise,
)

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("MUTATION_ROUNDS", "40"))
IMAGE, BLANK = make_noise(5, 4, 3), np.zeros((1, 32, 32, 3), np.uint8)
ARRAY = samples.encode_npy(make_noise(2, 3).astype(">f4"))
ARRAYS = {
    "x.npy": ARRAY,
    "y.npy": samples.encode_npy([1, 0]),
    "classes.npy": samples.encode_npy(["a", "b"]),
}
TENSOR = b"\x08\x04\x12\x04\x12\x02\x08\x04\x22\x04\0\1\2\3"


def make_example(kind, value, **numbers):
    entries = [encode_entry(key, INTEGERS, [bytes(v)]) for key, v in numbers.items()]
    return encode_example([encode_entry("x", kind, [value]), *entries])


def prepend_record(valid):
    return lambda mutant: frame_record(valid) + frame_record(mutant)


RAW = make_example(BYTES, bytes(range(16)), height=[2], width=[2], depth=[4], label=[0, 1])
LISTED = make_example(FLOATS, bytes(16), shape=[2, 2], y=[3])

# A name, the bytes to damage, and a function that wraps them, so that checksums still pass.
TARGETS = [
    ("a-idx3-ubyte", samples.encode_idx(make_noise(2, 2, 2).astype("i2")), bytes),
    (
        "labels-idx2-int.gz",
        gzip.compress(samples.encode_idx(make_noise(2, 8).astype("i4")), mtime=0),
        bytes,
    ),
    ("test_batch.bin", samples.encode_cifar_binary(BLANK, [1]), bytes),
    *[("test_batch", samples.encode_cifar_pickle(BLANK, p, labels=[1]), bytes) for p in (2, 4, 5)],
    ("x.npy", ARRAY, bytes),
    ("y.npy", samples.encode_npy(["a", "bc"]), bytes),
    ("a.npz", samples.encode_zip(ARRAYS), bytes),
    *[("a.npz", ARRAYS[k], lambda m, k=k: samples.encode_zip(ARRAYS | {k: m})) for k in ARRAYS],
    ("a.zip", samples.encode_zip({"d/x.npy": ARRAY}), bytes),
    ("a.tar", samples.encode_tar({"é/x.npy": ARRAY})[:3072], bytes),
    *[
        ("a.tfrecord", valid, wrap)
        for valid in (RAW, LISTED)
        for wrap in (frame_record, prepend_record(valid))
    ],
    ("a.tfrecord", make_example(BYTES, TENSOR), frame_record),
    *[
        (
            "a.zip",
            encode_image(IMAGE, kind),
            lambda m: samples.encode_zip({"0.png": VALID_IMAGE, "1.png": m}),
        )
        for kind in ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
    ],
]
VALID_IMAGE = encode_image(IMAGE)


def mutate(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        # Headers and trailers hold the structure.
        offset = rng.choice([rng.randrange(200), -rng.randrange(150), rng.randrange(9999)])
        offset %= len(data) + 1
        length = rng.choice([1, 1, 1, 2, 4, 8])
        new = rng.choice([rng.randbytes(length), b"\xff" * length, bytes(length), b"\x01"])
        data[offset : offset + rng.choice([length, length, length, 0, 9999])] = new
    return bytes(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", range(len(TARGETS)), ids=[name for name, _, _ in TARGETS])
def test_damaged_file_raises_only_batchwell_error(tmp_path, number):
    name, content, wrap = TARGETS[number]
    assert samples.read_files(samples.write_file(tmp_path, name, wrap(content)))
    rng, error_count = random.Random(number), 0
    for _ in range(ROUNDS):
        try:
            samples.read_files(samples.write_file(tmp_path, name, wrap(mutate(content, rng))))
        except BatchwellError as error:
            assert name in str(error) or ".png" in str(error) or ".npy" in str(error)
            assert "memory" not in str(error)
            error_count += 1
    assert error_count
