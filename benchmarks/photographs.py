"""Photographs: decode, random resized crop to 224, flip and normalize, from the same bytes."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers import photo_loaders, tf_photos
from benchmarks.photo_data import add_photographs, iter_photographs
from benchmarks.processes import run_server
from benchmarks.results import Result
from benchmarks.timing import measure_epoch_rate, run_alternating

OPTIONS = {"batch_size": 64, "augment": "resized_crop,flip", "normalize": "imagenet"}
# The dataset's name, its shorter side and its image count.
CASES = {
    "Shorter side 256": ("photos_256", 256, 2048),
    "Original files": ("photos", None, 1024),
}


def run_suite(quick: bool) -> list[Result]:
    results = []
    with TemporaryDirectory() as directory, run_server() as (_, client):
        for case, (name, short_side, image_count) in CASES.items():
            files = list(iter_photographs(image_count, short_side))
            add_photographs(name, Path(directory), files)
            peers = {
                "DataLoader, Pillow": photo_loaders.create_pillow_loader(files),
                "SPDL": photo_loaders.create_spdl_loader(files),
                "TurboLoader": photo_loaders.create_turboloader(files, Path(directory, "all.tar")),
                "local tf.data": tf_photos.create_local_batches(files).__iter__,
            }
            train = client.batches(name, channels_first=True, **OPTIONS)
            loaders = {"batchwell": train.__iter__} | peers
            measurements = {key: partial(measure_epoch_rate, each) for key, each in loaders.items()}
            run_alternating(measurements, 1)  # Fills caches and starts workers.
            rates = run_alternating(measurements, 1 if quick else 3)
            results += [
                Result(case, peer, rates["batchwell"], rates[peer], "images/s", 2) for peer in peers
            ]
    return results
