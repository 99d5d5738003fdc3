"""`to_torch(device="cuda")` against torchvision's DataLoader and against data on the GPU.

    python -m benchmarks.gpu

Every loader yields cropped, flipped and normalized batches of 50,000 random 32 x 32 images. Each
is timed alone and feeding a ResNet-9. It needs a CUDA device and torchvision.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import batchwell
from batchwell._core.threads import count_usable_cores
from benchmarks.data import add_arrays

ROW_COUNT, IMAGE_SIZE, CROP_PADDING = 50_000, 32, 4
BATCH_SIZES = (128, 1024)
ROUND_COUNT = 3
MEAN, STD = 0.5, 0.29

Step = Callable[[torch.Tensor, torch.Tensor], None]


class PillowImages(Dataset):
    """As `torchvision.datasets.CIFAR10` with the usual training transforms."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self._images, self._labels = images, labels.tolist()
        self._transform = transforms.Compose(
            [
                transforms.RandomCrop(IMAGE_SIZE, padding=CROP_PADDING),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(MEAN, STD),
            ]
        )

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self._transform(Image.fromarray(self._images[index])), self._labels[index]


class ResidentImages:
    """Normalized, padded images on the GPU. One gather crops and flips a whole epoch."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, batch_size: int) -> None:
        padding = (0, 0, *[CROP_PADDING] * 4)
        padded = nn.functional.pad(torch.from_numpy(images).cuda(), padding)
        self._images = (padded / 255 - MEAN) / STD
        self._labels, self._batch_size = torch.from_numpy(labels).cuda(), batch_size

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        order = torch.randperm(ROW_COUNT, device="cuda")
        offsets = torch.randint(2 * CROP_PADDING + 1, (2, ROW_COUNT, 1), device="cuda")
        rows, columns = offsets + torch.arange(IMAGE_SIZE, device="cuda")
        is_flipped = torch.rand(ROW_COUNT, 1, device="cuda") < 0.5
        columns = torch.where(is_flipped, columns.flip(1), columns)
        images = self._images[order[:, None, None], rows[:, :, None], columns[:, None, :]]
        images = images.permute(0, 3, 1, 2).contiguous()
        labels = self._labels[order]
        return zip(images.split(self._batch_size), labels.split(self._batch_size), strict=True)


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def create_resnet9() -> nn.Module:
    def create_block(input_channels: int, output_channels: int) -> nn.Module:
        convolution = nn.Conv2d(input_channels, output_channels, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU())

    return nn.Sequential(
        create_block(3, 64),
        create_block(64, 128),
        nn.MaxPool2d(2),
        Residual(create_block(128, 128), create_block(128, 128)),
        create_block(128, 256),
        nn.MaxPool2d(2),
        create_block(256, 512),
        nn.MaxPool2d(2),
        Residual(create_block(512, 512), create_block(512, 512)),
        nn.MaxPool2d(4),
        nn.Flatten(),
        nn.Linear(512, 10),
    )


def create_training_step() -> Step:
    model = create_resnet9().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, fused=True)

    def train_on_batch(x: torch.Tensor, y: torch.Tensor) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return train_on_batch


def measure_epoch_rate(loader: Iterable, step: Step | None = None) -> float:
    """Return thousands of images per second."""
    torch.cuda.synchronize()
    start_time = time.perf_counter()
    for x, y in loader:
        batch = x.cuda(non_blocking=True), y.cuda(non_blocking=True)
        if step is not None:
            step(*batch)
    torch.cuda.synchronize()
    return ROW_COUNT / (time.perf_counter() - start_time) / 1000


def measure_median_rates(loaders: dict[str, Iterable], step: Step | None) -> dict[str, float]:
    """Alternate between the loaders, and discard a first round that warms them up."""
    rounds = [
        {name: measure_epoch_rate(loader, step) for name, loader in loaders.items()}
        for _ in range(1 + ROUND_COUNT)
    ]
    return {name: statistics.median(rates[name] for rates in rounds[1:]) for name in loaders}


def find_fastest_data_loader(dataset: Dataset, batch_size: int) -> DataLoader:
    core_count = count_usable_cores()
    worker_counts = {max(1, core_count * quarters // 4) for quarters in (2, 3, 4)}
    options = {"shuffle": True, "pin_memory": True, "persistent_workers": True}
    loaders = {
        str(count): DataLoader(dataset, batch_size, num_workers=count, **options)
        for count in worker_counts
    }
    rates = measure_median_rates(loaders, step=None)
    return loaders[max(rates, key=rates.__getitem__)]


def compare_loaders(
    client: batchwell.Client, images: np.ndarray, labels: np.ndarray, batch_size: int
) -> None:
    options = {"batch_size": batch_size, "augment": "crop:4,flip", "channels_first": True}
    cached = client.batches("random_32x32", **options)
    uncached = client.batches("random_32x32", cache=False, **options)
    data_loader = find_fastest_data_loader(PillowImages(images, labels), batch_size)
    loaders = {
        'to_torch(device="cuda"), cached': cached.to_torch(device="cuda"),
        'to_torch(device="cuda"), cache=False': uncached.to_torch(device="cuda"),
        "to_torch() and .cuda(), cached": cached.to_torch(),
        f"torchvision, {data_loader.num_workers} workers": data_loader,
        "Resident on the GPU": ResidentImages(images, labels, batch_size),
    }
    alone = measure_median_rates(loaders, step=None)
    training = measure_median_rates(loaders, create_training_step())
    for name in loaders:
        print(f"| {batch_size} | {name} | {alone[name]:,.0f} | {training[name]:,.1f} |", flush=True)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (ROW_COUNT, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    labels = rng.integers(0, 10, ROW_COUNT)
    print(
        f"{torch.cuda.get_device_name()}, {count_usable_cores()} cores, torch {torch.__version__}"
    )
    print("Thousands of images per second\n")
    print("| Batch size | Loader | Alone | ResNet-9 |\n|---|---|---|---|")
    with TemporaryDirectory() as directory:
        os.environ["BATCHWELL_CACHE_DIR"] = f"{directory}/cache"
        os.environ["BATCHWELL_DATA_DIR"] = f"{directory}/store"
        add_arrays("random_32x32", images, labels)
        with batchwell.start_server() as client:
            for batch_size in BATCH_SIZES:
                compare_loaders(client, images, labels, batch_size)


if __name__ == "__main__":
    main()
