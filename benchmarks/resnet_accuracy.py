"""Scores a pretrained ResNet-50 on photographs from a real server and from a Pillow pipeline.

    python -m benchmarks.resnet_accuracy DIRECTORY

DIRECTORY holds the photographs and `labels.csv`, with the columns `file` and `imagenet_index`.
Needs torch and transformers, and downloads the model.
"""

import argparse
import csv
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

import batchwell
from batchwell._core.arrays import Array
from batchwell_service.server.process import ServerProcess

MODEL_NAME = "microsoft/resnet-50"
RESIZED_SIDE, CROP_SIDE = 256, 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
STD = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]


def preprocess_with_pillow(path: Path) -> Array:
    """Apply the equivalent of torchvision's Resize, CenterCrop, ToTensor and Normalize."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    width, height = (int(RESIZED_SIDE * side / min(image.size)) for side in image.size)
    left, top = round((width - CROP_SIDE) / 2), round((height - CROP_SIDE) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    image = image.crop((left, top, left + CROP_SIDE, top + CROP_SIDE))
    return (np.asarray(image, np.float32).transpose(2, 0, 1) / 255 - MEAN) / STD


def iter_served_batches(paths: list[Path]) -> Iterator[tuple[Array, list[str]]]:
    """Add the photographs to a temporary store, and yield batches with their file names."""
    with TemporaryDirectory() as data_directory:
        command = [sys.executable, "-m", "batchwell_service", "add", "photos", *paths]
        flags = ["--no-label", "--keep-encoded", "--data-dir", data_directory]
        subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
        with (
            ServerProcess("--data-dir", data_directory) as server,
            batchwell.Client(server.url) as client,
        ):
            splits = client.info("photos")["splits"]
            all_rows = "+".join(name for name, split in splits.items() if split["rows"])
            origins = client.rows("photos", all_rows)
            file_by_index = dict(zip(origins["index"], origins["file"], strict=True))
            for x, indexes in client.batches(
                "photos",
                all_rows,
                fields=("x", "index"),
                cache=False,
                image_size=CROP_SIDE,
                crop_fraction=CROP_SIDE / RESIZED_SIDE,
                normalize="imagenet",
                channels_first=True,
            ):
                yield x, [Path(file_by_index[index]).name for index in indexes]


def predict_classes(model: torch.nn.Module, x: Array) -> Array:
    with torch.inference_mode():
        return model(torch.from_numpy(x)).logits.argmax(dim=1).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    with (directory / "labels.csv").open(newline="") as file:
        label_by_name = {row["file"]: int(row["imagenet_index"]) for row in csv.DictReader(file)}
    model = AutoModelForImageClassification.from_pretrained(MODEL_NAME).eval()

    labels, served_predictions, pillow_predictions, pixel_differences = [], [], [], []
    for served, names in iter_served_batches([directory / name for name in label_by_name]):
        expected = np.stack([preprocess_with_pillow(directory / name) for name in names])
        labels.extend(label_by_name[name] for name in names)
        served_predictions.extend(predict_classes(model, served))
        pillow_predictions.extend(predict_classes(model, expected))
        pixel_differences.extend((np.abs(served - expected) * STD * 255).mean(axis=(1, 2, 3)))

    print(f"{MODEL_NAME} on {len(labels)} photographs")
    print(f"Top-1 accuracy, batchwell: {np.equal(served_predictions, labels).mean():.1%}")
    print(f"Top-1 accuracy, Pillow:    {np.equal(pillow_predictions, labels).mean():.1%}")
    print(f"Mean pixel difference:     {np.mean(pixel_differences):.2f} grey levels")


if __name__ == "__main__":
    main()
