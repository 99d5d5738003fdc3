import numpy as np
import pytest

from tests.adapters.support import ROW_COUNT, flatten, get_row_numbers, read_passes
from tests.support import require_module

pytestmark = pytest.mark.slow
tf = require_module("tensorflow")
set_loop_options = tf.autograph.experimental.set_loop_options


def test_reader_is_evaluated_at_run_time(open_stream, caplog):
    reader, sizes = open_stream().reader(), [2, 4, 6, 8, ROW_COUNT, 2 * ROW_COUNT + 1]

    @tf.function(input_signature=[tf.TensorSpec((), tf.int32)])
    def read_step(n):
        batch = reader.next_batch(n)
        assert [tensor.shape.as_list() for tensor in batch] == [[None, 1], [None]]
        return batch, reader.cached_batch, reader.epochs_completed, reader.index_in_epoch

    batches, cached, epochs, indexes = zip(*map(read_step, sizes), strict=True)
    assert [len(batch) for batch in get_row_numbers(batches)] == sizes
    assert (
        flatten(get_row_numbers(batches))
        == flatten(flatten(read_passes(open_stream(), 4)))[: sum(sizes)]
    )
    assert get_row_numbers(cached) == get_row_numbers(batches)
    assert list(zip(epochs, indexes, strict=True)) == [
        divmod(n, ROW_COUNT) for n in np.cumsum(sizes)
    ]
    assert "AutoGraph" not in caplog.text


def test_calls_in_one_graph_run_in_order_and_count_in_the_state(open_stream):
    train = open_stream(fields={"rows": "index"})
    reader = train.reader()

    @tf.function
    def read_indexes():
        reader.next_batch(3)  # The result is unused, but the rows are consumed.
        indexes = tf.zeros([0], tf.int64)
        for n in tf.range(1, 4):
            set_loop_options(shape_invariants=[(indexes, tf.TensorShape([None]))])
            indexes = tf.concat([indexes, reader.next_batch(n)["rows"]], 0)
        return indexes

    order = flatten(get_row_numbers(open_stream()))
    assert [read_indexes().numpy().tolist() for _ in range(2)] == [order[3:9], order[12:18]]
    assert train.state_dict()["start"] == 18


def test_invalid_size_error_keeps_its_message(open_stream):
    with pytest.raises(tf.errors.OpError, match="whole number from 1"):
        tf.function(open_stream().reader().next_batch)(tf.constant(0))
