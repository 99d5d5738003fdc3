"""`decode="server"` on original photographs, against tf.data service and across replicas."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tensorflow as tf

from batchwell import Client
from benchmarks.peers import tf_photos
from benchmarks.photo_data import add_photographs, iter_photographs
from benchmarks.processes import run_peer, run_server
from benchmarks.results import Result
from benchmarks.timing import OpenEpoch, measure_epoch_rate, run_alternating

NAME = "photos"
OPTIONS = {"batch_size": 64, "augment": "resized_crop,flip", "decode": "server"}


def run_suite(quick: bool) -> list[Result]:
    files = list(iter_photographs(1024))
    with TemporaryDirectory() as directory:
        add_photographs(NAME, Path(directory), files)
    return [_compare_with_service(files), _compare_replica_counts()]


def _compare_with_service(files: list[bytes]) -> Result:
    service = tf.data.experimental.service
    with run_server() as (_, client), run_peer("tf_service", "127.0.0.1") as address:
        batches = tf_photos.create_decoded_batches(files)
        dataset_id = service.register_dataset(address, batches, compression=None)
        remote = service.from_dataset_id(
            service.ShardingPolicy.OFF, address, dataset_id, batches.element_spec
        )
        peer = remote.map(tf_photos.normalize_batch).prefetch(2)
        train = client.batches(NAME, normalize="imagenet", **OPTIONS)
        rates = _compare_epoch_rates(train.__iter__, peer.__iter__)
    return Result("One server", "tf.data service", *rates, "images/s", 1.5)


def _compare_replica_counts() -> Result:
    """Pin each replica to one core. The client only counts the uint8 images."""
    cores, urls = os.sched_getaffinity(0), []
    with ExitStack() as stack:
        for core in sorted(cores)[:2]:
            os.sched_setaffinity(0, {core})  # The server inherits it.
            urls.append(stack.enter_context(run_server())[0].url)
        os.sched_setaffinity(0, cores)
        streams = [
            Client(each).batches(NAME, normalize="none", **OPTIONS) for each in (urls, urls[0])
        ]
        rates = _compare_epoch_rates(*(stream.__iter__ for stream in streams))
    return Result("Two replicas, a core each", "one of them", *rates, "images/s", 1.6)


def _compare_epoch_rates(first: OpenEpoch, second: OpenEpoch) -> list[float]:
    measurements = {
        "first": partial(measure_epoch_rate, first),
        "second": partial(measure_epoch_rate, second),
    }
    run_alternating(measurements, 1)
    return list(run_alternating(measurements, 3).values())
