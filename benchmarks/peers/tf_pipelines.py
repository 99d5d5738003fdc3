"""TensorFlow pipelines of standardized batches, and a loop that times them."""

from collections.abc import Callable
from time import perf_counter

import tensorflow as tf

from benchmarks.data import load_train_rows

Dataset, service = tf.data.Dataset, tf.data.experimental.service

BLOCK_BYTES = 2 << 20


@tf.function
def count_rows(iterator, step_count):
    row_count = tf.constant(0)
    for _ in tf.range(step_count):
        row_count += tf.shape(next(iterator)[0])[0]
    return row_count


def create_graph_measurement(dataset: Dataset, seconds: float) -> Callable[[], float]:
    """Measure thousands of rows a second inside `tf.function`, once the pipeline is running."""

    def time_steps(iterator, step_count: int) -> tuple[int, float]:
        start = perf_counter()
        return int(count_rows(iterator, tf.constant(step_count))), perf_counter() - start

    def measure_rate() -> float:
        iterator, step_count = iter(dataset), 4
        time_steps(iterator, 1)
        # Calibrating also empties the prefetch buffers.
        while (elapsed := time_steps(iterator, step_count)[1]) < seconds / 8:
            step_count *= 2
        row_count, elapsed = time_steps(iterator, int(step_count * seconds / elapsed) + 1)
        return row_count / elapsed / 1000

    return measure_rate


def select_fastest(datasets: list[Dataset]) -> Dataset:
    return max(datasets, key=lambda dataset: create_graph_measurement(dataset, 0.2)())


class Pipelines:
    def __init__(self, name: str) -> None:
        x, y, self.mean, self.std = load_train_rows(name)
        self.x, self.y = tf.constant(x), tf.constant(y)
        # A power of two, so that `rebatch` need not copy.
        self._block_rows = 1 << (BLOCK_BYTES // x[0].nbytes).bit_length() - 1
        self._registration: tuple | None = None

    def standardize_rows(self, x, y):
        return (tf.cast(x, tf.float32) - self.mean) * (1 / self.std), y

    def dequantize_rows(self, x, y):
        """Standardize in one pass."""
        low, high = -self.mean / self.std, (255 - self.mean) / self.std
        return tf.quantization.dequantize(tf.bitcast(x, tf.quint8), low, high), y

    def create_ceiling(self, batch_size: int) -> Dataset:
        """Repeat one constant batch: no input pipeline can be faster."""
        batch = self.standardize_rows(self.x[:batch_size], self.y[:batch_size])
        return Dataset.from_tensors(batch).repeat()

    def create_local_epoch(self, batch_size: int) -> Dataset:
        rows = Dataset.from_tensor_slices(self.standardize_rows(self.x, self.y))
        return rows.shuffle(10_000).batch(batch_size).prefetch(tf.data.AUTOTUNE)

    def select_best_local(self, batch_size: int) -> Dataset:
        """Gather shuffled uint8 rows by batch or by block, and convert in each promising way."""

        def create_pipeline(row_count: int, convert: Callable) -> Dataset:
            indexes = self._shuffle_indexes(row_count)
            return indexes.map(lambda chosen: convert(*self._gather_rows(chosen)), 2).prefetch(2)

        return select_fastest(
            [
                create_pipeline(batch_size, self.standardize_rows),
                create_pipeline(batch_size, self.dequantize_rows),
                create_pipeline(self._block_rows, self.dequantize_rows).rebatch(batch_size),
            ]
        )

    def select_best_service(self, address: str, batch_size: int) -> Dataset:
        """Send uncompressed blocks of uint8, which the client converts in each promising way."""
        if self._registration is None:
            blocks = self._shuffle_indexes(self._block_rows).map(self._gather_rows)
            dataset_id = service.register_dataset(address, blocks, compression=None)
            self._registration = dataset_id, blocks.element_spec
        blocks = service.from_dataset_id(service.ShardingPolicy.OFF, address, *self._registration)
        return select_fastest(
            [
                blocks.map(self.dequantize_rows).rebatch(batch_size),
                blocks.map(self.dequantize_rows).prefetch(2).rebatch(batch_size),
                blocks.rebatch(batch_size).map(self.dequantize_rows),
                blocks.rebatch(batch_size).map(self.dequantize_rows, tf.data.AUTOTUNE),
                blocks.rebatch(batch_size).map(self.standardize_rows),
            ]
        )

    def _shuffle_indexes(self, row_count: int) -> Dataset:
        return Dataset.range(len(self.x)).shuffle(len(self.x)).repeat().batch(row_count)

    def _gather_rows(self, indexes):
        return tf.gather(self.x, indexes), tf.gather(self.y, indexes)
