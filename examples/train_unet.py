"""A small Keras U-Net that segments generated discs, with a checkpoint.

The mask follows its image through the crop and the flip. If the script is stopped and started
again, it ends with the weights of an unbroken run. It starts a server of its own.
"""

from tempfile import TemporaryDirectory

import keras
import numpy as np
from keras import layers

import batchwell

IMAGE_SIZE = 16


def generate_discs(count, seed):
    """Return noisy images of one bright disc each, and masks in which the disc is 1."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:IMAGE_SIZE, :IMAGE_SIZE]
    center_row, center_column = rng.uniform(3, IMAGE_SIZE - 3, (2, count, 1, 1))
    radius = rng.uniform(2, 5, (count, 1, 1))
    masks = np.hypot(rows - center_row, columns - center_column) < radius
    images = rng.normal(60 + 100 * masks, 30).clip(0, 255)
    return {"image": images[..., None].astype("uint8"), "mask": masks.astype("uint8")}


def create_unet():
    keras.utils.set_random_seed(0)
    image = keras.Input((IMAGE_SIZE, IMAGE_SIZE, 1))
    encoded = layers.Conv2D(8, 3, padding="same", activation="relu")(image)
    bottleneck = layers.Conv2D(8, 3, 2, padding="same", activation="relu")(encoded)
    merged = layers.Concatenate()([encoded, layers.UpSampling2D()(bottleneck)])
    model = keras.Model(image, layers.Conv2D(2, 3, padding="same", activation="softmax")(merged))
    overlap = keras.metrics.IoU(2, [1], sparse_y_pred=False, name="iou")
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=[overlap])
    return model


def add_discs(client):
    splits = {"train": generate_discs(320, seed=0), "test": generate_discs(64, seed=1)}
    client.add_dataset("discs", splits=splits, x="image", y="mask", kinds={"mask": "mask"})


def train_unet(client, checkpoint, callbacks=()):
    model = create_unet()
    train = client.batches("discs", batch_size=16, seed=0, augment="crop:2,flip")
    batchwell.fit(model, train, checkpoint=checkpoint, epochs=3, callbacks=callbacks, verbose=2)
    return model


def evaluate_unet(client, model):
    test = client.batches("discs", "test").to_tf()
    return model.evaluate(test, verbose=0, return_dict=True)["iou"]


if __name__ == "__main__":
    with TemporaryDirectory() as directory, batchwell.start_server(directory) as client:
        add_discs(client)
        print(f"Test IoU: {evaluate_unet(client, train_unet(client, 'unet.npz')):.3f}")
