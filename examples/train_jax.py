"""A JAX loop on the NumPy batches. Needs `batchwell serve`."""

import jax
import jax.numpy as jnp

import batchwell

client = batchwell.Client()  # BATCHWELL_URL, or else http://localhost:8000
# With the short last batch dropped, `train_step` is compiled once.
train = client.batches("mnist_sample", batch_size=64, seed=0, flatten=True, remainder="drop")


def compute_logits(parameters, x):
    return x @ parameters["weights"] + parameters["bias"]


def compute_loss(parameters, x, y):
    return -jax.nn.log_softmax(compute_logits(parameters, x))[jnp.arange(len(y)), y].mean()


@jax.jit
def train_step(parameters, x, y):
    value, gradients = jax.value_and_grad(compute_loss)(parameters, x, y)
    return jax.tree.map(lambda p, g: p - 0.05 * g, parameters, gradients), value


parameters = {"weights": jnp.zeros((784, 10)), "bias": jnp.zeros(10)}
for epoch in range(3):
    for x, y in train:
        parameters, value = train_step(parameters, x, y)
    print(f"Epoch {epoch}: last loss {value:.3f}")

x, y = client.arrays("mnist_sample", "test", flatten=True)
print(f"Test accuracy: {(compute_logits(parameters, x).argmax(1) == y).mean():.3f}")
