"""A custom TensorFlow loop. Needs `batchwell serve`."""

import keras
import tensorflow as tf

import batchwell

client = batchwell.Client()  # BATCHWELL_URL, or else http://localhost:8000
train = client.batches("mnist_sample", "train", batch_size=128, seed=0, flatten=True).to_tf()

layers = [keras.layers.Dense(128, activation="relu"), keras.layers.Dense(10)]
model = keras.Sequential([keras.Input((784,)), *layers])
optimizer = keras.optimizers.Adam()


@tf.function(input_signature=train.element_spec)
def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return loss


for epoch in range(3):
    losses = [train_step(x, y) for x, y in train]
    print(f"Epoch {epoch}: loss {tf.reduce_mean(losses):.3f}")

x, y = client.arrays("mnist_sample", "test", flatten=True)
print(f"Test accuracy: {(model(x).numpy().argmax(1) == y).mean():.3f}")
