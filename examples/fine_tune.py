"""Fine-tunes a pretrained ResNet-50 on your photographs. Needs torch and transformers.

batchwell add pets ./pets --short-side 256    # One subdirectory for each class.
batchwell serve
python examples/fine_tune.py pets
"""

import argparse

import torch
from transformers import AutoModelForImageClassification

import batchwell

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("dataset", help="the name of a dataset of colour images with classes")
parser.add_argument("--model", default="microsoft/resnet-50", help="a model name or directory")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--image-size", type=int, default=224)
parser.add_argument("--output-directory", default="fine_tuned")
arguments = parser.parse_args()

client = batchwell.Client()  # BATCHWELL_URL, or else http://localhost:8000
options = {
    "fields": {"pixel_values": "x", "labels": "y"},  # The model's keyword arguments.
    "batch_size": arguments.batch_size,
    "image_size": arguments.image_size,
    "normalize": "imagenet",
    "channels_first": True,
}
train = client.batches(arguments.dataset, "train", augment="resized_crop,flip", seed=0, **options)
val = client.batches(arguments.dataset, "val", crop_fraction=0.875, **options)

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForImageClassification.from_pretrained(
    arguments.model,
    id2label=dict(enumerate(train.classes)),
    label2id={name: index for index, name in enumerate(train.classes)},
    ignore_mismatched_sizes=True,  # Replaces the ImageNet classifier with a new one.
).to(device)
optimizer = torch.optim.AdamW(
    [
        {"params": model.base_model.parameters(), "lr": 1e-4},
        {"params": model.classifier.parameters(), "lr": 3e-3},
    ]
)

for epoch in range(arguments.epochs):
    model.train()
    for batch in train.to_torch(device=device):
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()

    model.eval()
    correct_count = 0
    with torch.no_grad():
        for batch in val.to_torch(device=device):
            predictions = model(batch["pixel_values"]).logits.argmax(dim=1)
            correct_count += (predictions == batch["labels"]).sum().item()
    accuracy = correct_count / val.rows
    print(f"Epoch {epoch}: last loss {loss.item():.3f}, validation accuracy {accuracy:.3f}")

model.save_pretrained(arguments.output_directory)
val.preprocessor().save(f"{arguments.output_directory}/batchwell_preprocessor.json")
