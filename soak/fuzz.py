"""Mutated streams, uploads and files give rows or a BatchwellError: no crash or hang, in 2 GiB.

    python -m soak.fuzz {wire,uploads,files} [CASES] [FIRST_SEED]

A case depends only on its seed, so `python -m soak.fuzz files 1 SEED` repeats one.
"""

import faulthandler
import gzip
import json
import random
import resource
import sys
import traceback
from collections import Counter
from contextlib import contextmanager
from io import BytesIO
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import msgpack
import numpy as np
import urllib3
import zstandard
from xxhash import xxh3_64_digest

from batchwell import BatchwellError, Client
from batchwell._core import wire
from batchwell._publishing.python_data import ColumnRoles, create_upload
from batchwell._publishing.tables import read_tables
from batchwell._streaming import lookahead
from soak.proxy import FaultProxy
from soak.support import WRITE_TOKEN, run_temporary_server
from tests.readers import samples
from tests.readers.test_mutations import TARGETS, mutate

MAX_MEMORY_BYTES = 2 << 30
CASE_TIMEOUT_SECONDS = 60
CHECKSUM_VALUE_BYTES = 10
CSV = b'id,"a, b",c,label\r\n1,"2,5",NA,cat\r\n2,3.5,-1e3,"d""og"\r\n3,,7,cat\r\n'

# Values for an upload's header, by key. Each is valid JSON of a plausible type.
NAMES = ["x", "y", "label", "mask", "image", "age", "index", "weight", "", "a,b"]
ARRAY_VALUES = {
    "name": NAMES,
    "role": ["column", "array", "x", "lines", "row_files"],
    "channels": [0, 1, 3],
}
PART_VALUES = {
    "label": NAMES,
    "id": NAMES,
    "x_name": NAMES,
    "split": ["train", "test", "unlabelled"],
    "kinds": [{name: kind} for name in NAMES for kind in ("image", "mask", "class", "features")],
    "class_names": [{name: names} for name in NAMES for names in ([], ["a"], ["a", "a", "b"])],
    "ragged": [{name: row} for name in NAMES for row in (-99, 0, 99)],
    "table_format": [{}, {"column_count": 2}],
}
OPTION_VALUES = {
    **{key: [[name] for name in NAMES] for key in ("label", "group", "drop", "categorical")},
    **dict.fromkeys(("x", "weight", "id"), NAMES),
    **{key: [True] for key in ("no_label", "regression", "multi_label", "keep_encoded", "resplit")},
    "fields": [[f"{name}:{kind}"] for name in NAMES for kind in ("image", "mask", "class", "raw")],
    "shape": [[1], [4, 4], [2, 2, 3], [10**9, 10**9]],
    "seed": [-1, 2**70],
}


def encode_frames(frames):
    return [b"".join(wire.encode_frame(frame)) for frame in frames]


def mutate_one_frame(frames, rng):
    """Return the body. Most mutated frames get a new checksum, to reach the checks behind it."""
    frames, index = list(frames), rng.randrange(len(frames))
    if rng.random() < 0.2:
        frames[index] = mutate(frames[index], rng)
    else:
        content = mutate(frames[index][:-CHECKSUM_VALUE_BYTES], rng)
        frames[index] = content + msgpack.packb(xxh3_64_digest(content))
    return b"".join(frames)


def fetch_frames(url):
    """Return a stream's encoded frames, without the checksum of this particular query."""
    frames = list(wire.decode_frames(BytesIO(urllib3.request("GET", url).data), 1 << 20))
    del frames[0]["query_checksum"]
    for frame in frames:
        for name in frame.keys() & wire.TOP_LEVEL_NAMES:
            frame[name] = wire.to_chunked_rows(frame[name])
    return encode_frames(frames)


@contextmanager
def create_wire_case():
    """The whole client, from the socket to batches, with and without the cache and zstd."""
    # The lookahead would request other frames than these, and reject all of them at the first.
    no_lookahead = patch.object(lookahead, "MIN_EPOCH_COUNT", inf)
    with (
        run_temporary_server() as server,
        FaultProxy(server) as proxy,
        TemporaryDirectory() as cache_directory,
        no_lookahead,
    ):
        client = Client(proxy.url, retry_for=0, cache_dir=cache_directory)
        url = f"{server.url}/v1/datasets/iris/stream?split=test&batch_size=8&block=16&content="
        streams = [
            (
                client.batches("iris", "test", batch_size=8, one_hot=True, cache=cache),
                fetch_frames(url + content),
            )
            for cache, content in [(False, "stored"), (True, "index")]
        ]
        for batches, _ in streams:
            list(batches)  # Loads the kernels, and fills the cache.

        def run_case(rng):
            batches, frames = rng.choice(streams)
            head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/msgpack\r\n"
            body = mutate_one_frame(frames, rng)
            if rng.random() < 0.2:
                head += b"Content-Encoding: zstd\r\n"
                body = mutate(zstandard.compress(body), rng)
            client.close()
            proxy.faults = iter([head + b"\r\n" + body])
            batches.load_state_dict(batches.state_dict(0))
            list(batches)

        yield run_case


def create_sample_upload(data):
    """Return the JSON of an upload's header, and the encoded frames of its rows."""
    roles = ColumnRoles(x=None, y=None, weight=None, kinds={}, classes=None)
    header, arrays = create_upload(read_tables(data, None), roles, {})
    chunks = [wire.to_chunked_rows(chunk) for array in arrays for chunk in array.chunks]
    frames = [*({"type": "rows", "x": chunk} for chunk in chunks), wire.END_FRAME]
    return header.model_dump_json(), encode_frames(frames)


def mutate_upload_header(header_json, rng):
    header = json.loads(header_json)
    header["is_from_files"] = rng.random() < 0.5
    [part] = header["parts"]
    targets = [
        (rng.choice(part["arrays"]), ARRAY_VALUES),
        (part, PART_VALUES),
        (header["options"], OPTION_VALUES),
    ]
    for target, values in rng.choices(targets, k=rng.randrange(3)):
        key = rng.choice(list(values))
        target[key] = rng.choice(values[key])
    return json.dumps(header).encode()


@contextmanager
def create_upload_case():
    """The PUT route, from the socket to the store. A 5xx counts as a crash."""
    images, labels = samples.make_noise(12, 4, 4, 3), np.arange(12) % 2
    files = [samples.encode_image(samples.make_noise(4, 4 + width, 3)) for width in range(12)]
    datasets = [
        {"age": np.arange(12.0), "plan": ["a", None, "b"] * 4, "label": ["yes", "no"] * 6},
        {"x": images, "y": labels},
        {"image": images, "mask": images[..., 0] // 128},
        {"image": files, "label": labels},
    ]
    uploads = list(map(create_sample_upload, datasets))
    headers = {"Authorization": f"Bearer {WRITE_TOKEN}"}
    with run_temporary_server(write_token=WRITE_TOKEN, log=None) as server:
        url = f"{server.url}/v1/datasets/fuzzed"

        def run_case(rng):
            header_json, row_frames = rng.choice(uploads)
            header = np.frombuffer(mutate_upload_header(header_json, rng), np.uint8)
            header_frame = {"type": "upload", "x": wire.to_chunked_rows(header)}
            frames = [*encode_frames([header_frame]), *row_frames]
            body = mutate_one_frame(frames, rng) if rng.random() < 0.4 else b"".join(frames)
            response = urllib3.request("PUT", url, body=body, headers=headers, retries=False)
            document = response.json()
            assert document.get("code") != "internal" and response.status < 500, document
            if "code" in document:
                assert not (server.data_dir / "fuzzed").exists()
                raise BatchwellError(document["detail"])
            split = next(iter(document["splits"]))
            assert urllib3.request("GET", f"{url}/batch?split={split}&format=npz").status < 500
            assert urllib3.request("DELETE", url, headers=headers).status == 204

        yield run_case


@contextmanager
def create_file_case():
    """Every reader: the samples of the formats' own tests, and tables."""
    import pandas

    table = pandas.DataFrame({"a": [1.5, None], "b": [[1, 2], [3, 4]], "label": ["x", "y"]})
    tables = [
        ("t.csv", CSV, bytes),
        ("t.csv.gz", CSV.replace(b",", b";"), gzip.compress),
        ("t.txt", "1 2.5\t3\n4 5.5\t6\n".encode("utf-16"), bytes),
        ("t.parquet", table.to_parquet(), bytes),
    ]

    def run_case(rng):
        name, content, wrap = rng.choice(TARGETS + tables)
        with TemporaryDirectory() as directory:
            path = samples.write_file(Path(directory), name, wrap(mutate(content, rng)))
            samples.read_files(path)

    yield run_case


CASE_FACTORIES = {
    "wire": create_wire_case,
    "uploads": create_upload_case,
    "files": create_file_case,
}


def main(target, case_count=5000, first_seed=0):
    outcomes = Counter()
    with CASE_FACTORIES[target]() as run_case:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        faulthandler.enable()
        for seed in range(int(first_seed), int(first_seed) + int(case_count)):
            faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True)
            try:
                run_case(random.Random(seed))
                outcomes["accepted"] += 1
            except BatchwellError:
                outcomes["rejected"] += 1
            except Exception:
                outcomes["crashed"] += 1
                print(f"Seed {seed}: {traceback.format_exc(-2)}")
        faulthandler.cancel_dump_traceback_later()
    print(f"{target}:", dict(outcomes))
    # If no case was accepted, none got past the first check.
    return bool(outcomes["crashed"]) or (int(case_count) >= 100 and not outcomes["accepted"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
