"""A small Hugging Face BERT, trained on dict batches of generated token ids.

The model is created from a configuration, so nothing is downloaded. It starts a server of its own.
"""

from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import BertConfig, BertForSequenceClassification

import batchwell

VOCABULARY_SIZE, MAX_LENGTH = 40, 12


def generate_texts(count, seed):
    """Return padded sequences. Each class draws its tokens from one half of the vocabulary."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, count)
    half = VOCABULARY_SIZE // 2
    tokens = rng.integers(1, half, (count, MAX_LENGTH)) + half * labels[:, None]
    attention_mask = np.arange(MAX_LENGTH) < rng.integers(4, MAX_LENGTH + 1, (count, 1))
    return {
        "input_ids": (tokens * attention_mask).astype("uint16"),
        "attention_mask": attention_mask.astype("uint8"),
        "labels": labels,
    }


torch.manual_seed(0)
config = BertConfig(
    vocab_size=VOCABULARY_SIZE,
    hidden_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=64,
)
model = BertForSequenceClassification(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)

with TemporaryDirectory() as directory, batchwell.start_server(directory) as client:
    splits = {"train": generate_texts(512, seed=0), "test": generate_texts(128, seed=1)}
    client.add_dataset("texts", splits=splits, y="labels")

    # A dataset without an x yields dicts of all its fields, and integers arrive as int64.
    train = client.batches("texts", batch_size=32, seed=0).to_torch()
    for epoch in range(3):
        for batch in train:
            loss = model(**batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"Epoch {epoch}: last loss {loss.item():.3f}")

    [test] = client.batches("texts", "test", batch_size=None).to_torch()

with torch.no_grad():
    predictions = model.eval()(**test).logits.argmax(1)
print(f"Test accuracy: {(predictions == test['labels']).float().mean():.3f}")
