"""Loaders of JPEG files in memory: random resized crop to 224, flip and normalize, on 2 threads."""

import io
import math
import random
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import spdl.io
import torch
import turboloader
from PIL import Image
from spdl.pipeline import PipelineBuilder

from benchmarks.timing import OpenEpoch, measure_epoch_rate

SIZE, BATCH_SIZE, THREAD_COUNT = 224, 64, 2
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None] * 255


def select_fastest(candidates: list[OpenEpoch]) -> OpenEpoch:
    return max(candidates, key=measure_epoch_rate)


def create_pillow_loader(files: list[bytes]) -> OpenEpoch:
    """Workers send uint8, and whole batches are normalized once."""
    loader = torch.utils.data.DataLoader(
        _PillowDataset(files),
        BATCH_SIZE,
        shuffle=True,
        num_workers=THREAD_COUNT,
        persistent_workers=True,
    )
    return lambda: map(_normalize_batch, loader)


def create_spdl_loader(files: list[bytes]) -> OpenEpoch:
    """SPDL's thread pipeline, decoding with its own FFmpeg or with Pillow, whichever is faster."""
    sizes = [Image.open(io.BytesIO(file)).size for file in files]

    def decode_with_ffmpeg(index: int) -> torch.Tensor:
        left, top, right, bottom = _sample_crop(*sizes[index])
        filters = [f"crop={right - left}:{bottom - top}:{left}:{top}"]
        filters += [f"scale={SIZE}:{SIZE}:flags=bilinear", *["hflip"] * random.getrandbits(1)]
        filter_desc = ",".join([*filters, "format=pix_fmts=rgb24"])
        return spdl.io.to_torch(spdl.io.load_image(files[index], filter_desc=filter_desc))

    def iter_epoch(decode) -> Iterator[tuple]:
        order = torch.randperm(len(files)).split(BATCH_SIZE)

        def load_batch(indexes: torch.Tensor) -> tuple:
            return _normalize_batch(torch.stack([decode(index) for index in indexes.tolist()]))

        builder = PipelineBuilder().add_source(order).pipe(load_batch, concurrency=THREAD_COUNT)
        pipeline = builder.add_sink(3).build(num_threads=THREAD_COUNT)
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=60)

    decode_with_pillow = _PillowDataset(files).__getitem__
    return select_fastest(
        [lambda: iter_epoch(decode_with_ffmpeg), lambda: iter_epoch(decode_with_pillow)]
    )


def create_turboloader(files: list[bytes], tar_path: Path) -> OpenEpoch:
    """Its fused training path, which by default does not antialias."""
    with tarfile.open(tar_path, "w") as archive:
        for index, file in enumerate(files):
            member = tarfile.TarInfo(f"{index}.jpg")
            member.size = len(file)
            archive.addfile(member, io.BytesIO(file))
    loader = turboloader.DataLoader(
        str(tar_path),
        BATCH_SIZE,
        THREAD_COUNT,
        shuffle=True,
        transform=turboloader.ImageNetNormalize(),
        image_size=SIZE,
        output_format="pytorch",
        train_aug=True,
    )
    return lambda: ((images, images) for images, _ in loader)


class _PillowDataset(torch.utils.data.Dataset):
    def __init__(self, files: list[bytes]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(io.BytesIO(self._files[index])).convert("RGB")
        image = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, _sample_crop(*image.size))
        if random.getrandbits(1):
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return torch.from_numpy(np.array(image))


def _normalize_batch(pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    images = pixels.permute(0, 3, 1, 2).contiguous().float().sub_(MEAN).div_(STD)
    return images, images


def _sample_crop(width: int, height: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        aspect = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        crop_width, crop_height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < crop_width <= width and 0 < crop_height <= height:
            left = random.randint(0, width - crop_width)
            top = random.randint(0, height - crop_height)
            return left, top, left + crop_width, top + crop_height
    return 0, 0, width, height
