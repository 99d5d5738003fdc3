"""One of two workers under MultiWorkerMirroredStrategy, each with two replicas."""

import json
import os
import sys

import tensorflow as tf
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended

import batchwell

rank, url, row_number_dataset, *ports = sys.argv[1:]
cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
task = {"type": "worker", "index": int(rank)}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})

# Only GPUs give a worker several replicas, so two logical CPUs are used instead.
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
CollectiveAllReduceExtended._initialize_local_devices = lambda self, resolver, worker: (
    (f"{worker}/device:CPU:0", f"{worker}/device:CPU:1"),
    "CPU",
)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
client = batchwell.Client(url)


def open_stream(**options):
    return client.batches(
        row_number_dataset, **{"batch_size": 4, "seed": 1, "normalize": "none"} | options
    )


def get_row_numbers(dataset):
    """Return the row numbers by step and replica."""
    parts = (strategy.experimental_local_results(x) for x, _ in dataset)
    return [[x.numpy().ravel().astype(int).tolist() for x in step] for step in parts]


def train_iris():
    """Softmax regression, evaluated on padded batches."""
    with strategy.scope():
        weights = tf.Variable(tf.zeros((4, 3)), aggregation=tf.VariableAggregation.SUM)

    def compute_losses(batch):
        logits = batch["x"] @ weights
        return batch["weight"] * tf.nn.sparse_softmax_cross_entropy_with_logits(batch["y"], logits)

    def apply_gradient(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(compute_losses(batch))
        weights.assign_sub(0.02 * tape.gradient(loss, weights))

    def distribute_split(split):
        fields = {name: name for name in ("x", "y", "weight")}
        stream = client.batches("iris", split, batch_size=4, seed=0, remainder="pad", fields=fields)
        return stream.distribute(strategy)

    step = tf.function(lambda batch: strategy.run(apply_gradient, (batch,)))
    total = tf.function(
        lambda batch: strategy.reduce("SUM", strategy.run(compute_losses, (batch,)), 0)
    )
    train = distribute_split("train")
    for _ in range(2):
        for batch in train:
            step(batch)
    return weights.numpy().tolist(), sum(float(total(batch)) for batch in distribute_split("test"))


def get_error_message(function):
    try:
        function()
    except batchwell.BatchwellError as error:
        return str(error)


def create_sharded_dataset(context):
    return open_stream(shard=(context.input_pipeline_id, context.num_input_pipelines)).to_tf()


as_dataset = strategy.experimental_distribute_dataset
from_function = strategy.distribute_datasets_from_function
dataset = open_stream().distribute(strategy)
report = {
    "epochs": [get_row_numbers(dataset), get_row_numbers(dataset)],
    "dataset_function": get_row_numbers(from_function(create_sharded_dataset)),
    "own_shard": get_row_numbers(as_dataset(open_stream(shard=(int(rank), 2)).to_tf())),
    "iris": train_iris(),
    "errors": {
        "seeded": get_error_message(lambda: as_dataset(open_stream().to_tf())),
        "unseeded": get_error_message(lambda: as_dataset(open_stream(seed=None).to_tf())),
        "wrong shard": get_error_message(lambda: open_stream(shard=(1 - int(rank), 2)).to_tf()),
        "not sharded": get_error_message(lambda: from_function(lambda _: open_stream().to_tf())),
        "fit": get_error_message(lambda: batchwell.fit(None, open_stream(), checkpoint="unused")),
    },
    "no seed": get_error_message(lambda: open_stream(seed=None).distribute(strategy)),
}
print(json.dumps(report))
