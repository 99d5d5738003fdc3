"""What a soak test reads: digits or generated photographs, with or without the disk cache."""

import os
from argparse import ArgumentParser
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from PIL import Image

from soak.support import run_add_command

PHOTO_COUNT = 640


@dataclass(frozen=True)
class Workload:
    cache: bool = False
    photos: bool = False

    @property
    def dataset_name(self):
        return "generated_photos" if self.photos else "mnist_sample"

    def add_dataset(self, server):
        if self.photos:
            with TemporaryDirectory() as directory:
                generate_photos(Path(directory), PHOTO_COUNT)
                run_add_command(server.data_dir, self.dataset_name, directory)

    def create_batches(self, client, split="train", **options):
        options.setdefault("cache", self.cache)
        if self.photos:
            options |= {"image_size": 64, "augment": "resized_crop,flip"}
        return client.batches(self.dataset_name, split, seed=7, **options)


def parse_workload(description):
    parser = ArgumentParser(description=description)
    parser.add_argument("--cache", action="store_true", help="use the disk cache")
    parser.add_argument("--photos", action="store_true", help="read generated JPEG files")
    return Workload(**vars(parser.parse_args()))


def generate_photos(directory, photo_count):
    """Write JPEG files of smooth noise, in different sizes, into two class directories."""
    rng = np.random.default_rng(0)
    for index in range(photo_count):
        class_directory = directory / f"class_{index % 2}"
        class_directory.mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
        size = rng.integers(120, 320, 2).tolist()
        noise.resize(size, Image.Resampling.BICUBIC).save(class_directory / f"{index}.jpg")


@contextmanager
def use_empty_cache():
    """Give the clients created in this block a temporary cache directory."""
    with TemporaryDirectory() as directory, patch.dict(os.environ, BATCHWELL_CACHE_DIR=directory):
        yield
