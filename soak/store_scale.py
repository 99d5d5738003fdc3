"""Large stores: many datasets, many images, and more bytes than a process may hold.

python -m soak.store_scale datasets [COUNT]       5,000 by default
python -m soak.store_scale images [COUNT]         1,300,000 by default; 1 GB of disk
python -m soak.store_scale cold [GIGABYTES]       10 by default; Linux only
python -m soak.store_scale writer [ROWS]          50,000,000 by default; 2 GB of disk
"""

import io
import os
import resource
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import urllib3
from PIL import Image

from batchwell._core.arrays import EncodedRows
from batchwell._core.schema import FieldInfo, Roles, Schema
from batchwell_service.server.process import ServerProcess
from batchwell_service.storage.assembly import Metadata
from batchwell_service.storage.duplicates import find_duplicates, select_input_rows
from batchwell_service.storage.leaks import find_leaks
from batchwell_service.storage.origins import Origins
from batchwell_service.storage.store import Store
from soak.support import get_workers

CLASSES = [str(number) for number in range(10)]
IMAGE_FIELD = FieldInfo(kind="image", dtype="uint8", shape=(0, 0, 3), encoded=True)
MAX_ANONYMOUS_MEGABYTES = 500


@contextmanager
def create_temporary_store():
    with TemporaryDirectory() as directory:
        yield Store(Path(directory))


def run_server(store):
    return ServerProcess("--data-dir", store.root, env={"BATCHWELL_OFFLINE": "1"})


def write_dataset(store, name, x_field, x_chunks):
    """Store chunks of `x` with cyclic labels, through the same steps as `add`."""
    y_field = FieldInfo(kind="class", dtype="int32", shape=(), classes=CLASSES)
    schema = Schema(fields={"x": x_field, "y": y_field}, roles=Roles(x="x", y="y"))
    with store.create_writer(name, schema) as writer:
        for x in x_chunks:
            positions = np.arange(len(x), dtype=np.int32)
            writer.append_rows({"x": x, "y": positions % len(CLASSES)})
            writer.append_origins(Origins.from_file("generated", positions + 1))
        rows = writer.finish_rows()
        duplicates = find_duplicates(*select_input_rows(schema, rows))
        indexes = np.arange(len(duplicates), dtype=np.uint32)
        splits = {"train": indexes[10:], "test": indexes[:10]}
        leaks = find_leaks(duplicates, rows["y"], CLASSES, splits)
        writer.commit(Metadata(splits=splits, groups=duplicates, leaks=leaks, source="generated"))


def iter_image_chunks(image_count, side):
    """Yield JPEG files of noise, which repeat after 1,000."""
    rng, files = np.random.default_rng(0), []
    for _ in range(min(image_count, 1000)):
        file = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).save(file, "JPEG")
        files.append(file.getvalue())
    chunk = EncodedRows.from_files(files)
    for start in range(0, image_count, len(chunk)):
        yield chunk[: image_count - start]


def fetch(url):
    response = urllib3.request("GET", url, timeout=120)
    assert response.status == 200, response.data
    return response


def check_many_datasets(dataset_count=5000):
    """Every dataset is listed and served, with a bounded number of file descriptors."""
    with create_temporary_store() as store:
        rows = np.random.default_rng(0).random(
            (70_000, 4), np.float32
        )  # Large enough to be mapped.
        write_dataset(store, "d0", FieldInfo(kind="features", dtype="float32", shape=(4,)), [rows])
        for number in range(1, dataset_count):
            shutil.copytree(store.root / "d0", store.root / f"d{number}", copy_function=os.link)
        with run_server(store) as server:
            results = {}
            for key in ("first listing, s", "second listing, s"):
                start = time.monotonic()
                response = fetch(f"{server.url}/v1/datasets")
                results[key] = time.monotonic() - start
            assert response.data.count(b'"generated"') == dataset_count
            for number in range(dataset_count):
                fetch(f"{server.url}/v1/datasets/d{number}/batch?split=test")
            [worker] = get_workers(server)
            assert worker.num_fds() < 256
            return results | {"file descriptors": worker.num_fds()}


def check_many_images(image_count=1_300_000):
    with create_temporary_store() as store:
        write_dataset(store, "images", IMAGE_FIELD, iter_image_chunks(image_count, 8))
        start = time.monotonic()
        with run_server(store) as server:
            ready = time.monotonic()
            fetch(f"{server.url}/v1/datasets/images/stream?content=stored&stop=1")
            return {"server start, s": ready - start, "first block, s": time.monotonic() - ready}


def check_cold_epoch(gigabytes=10):
    """A shuffled epoch streams from a cold page cache in bounded anonymous memory."""
    with create_temporary_store() as store:
        write_dataset(store, "images", IMAGE_FIELD, iter_image_chunks(gigabytes * 33_000, 220))
        stored_bytes = evict_from_page_cache(store.root)
        with run_server(store) as server:
            [worker] = get_workers(server)
            url = f"{server.url}/v1/datasets/images/stream?content=stored&seed=1&batch_size=128"
            start, received_bytes, peak_bytes = time.monotonic(), 0, 0
            response = urllib3.request("GET", url, preload_content=False, timeout=120)
            while chunk := response.read(16 << 20):
                received_bytes += len(chunk)
                peak_bytes = max(peak_bytes, get_anonymous_bytes(worker))
            seconds = time.monotonic() - start
            assert received_bytes > 0.99 * stored_bytes
            assert peak_bytes < MAX_ANONYMOUS_MEGABYTES * 1e6
            return {
                "stored GB": stored_bytes / 1e9,
                "MB/s": received_bytes / seconds / 1e6,
                "peak anonymous MB": peak_bytes / 1e6,
                "bytes read from disk per stored byte": worker.io_counters().read_bytes
                / stored_bytes,
            }


def check_writer(row_count=50_000_000):
    """Time the writer, duplicates, leaks and statistics on rows of 4 floats."""
    rng = np.random.default_rng(0)
    chunk_sizes = [min(1 << 20, row_count - start) for start in range(0, row_count, 1 << 20)]
    chunks = (rng.random((size, 4), np.float32) for size in chunk_sizes)
    with create_temporary_store() as store:
        start, cpu_start = time.monotonic(), time.process_time()
        write_dataset(
            store, "large", FieldInfo(kind="features", dtype="float32", shape=(4,)), chunks
        )
        return {
            "seconds": time.monotonic() - start,
            "CPU seconds": time.process_time() - cpu_start,
            "peak resident MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        }


def evict_from_page_cache(directory):
    """Drop the cached pages of all files below `directory`, and return their total size."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return sum(path.stat().st_size for path in paths)


def get_anonymous_bytes(process: psutil.Process):
    memory = process.memory_info()
    return memory.rss - memory.shared


CHECKS = {
    "datasets": check_many_datasets,
    "images": check_many_images,
    "cold": check_cold_epoch,
    "writer": check_writer,
}

if __name__ == "__main__":
    for label, value in CHECKS[sys.argv[1]](*map(int, sys.argv[2:])).items():
        print(f"{label}: {value:,.2f}")
