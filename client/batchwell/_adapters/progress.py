"""The state of a stream after the last batch that the training loop consumed."""

from typing import Any

from batchwell._adapters.accelerate_loader import get_consumed_position
from batchwell._core.errors import BatchwellError
from batchwell._streaming.stream import Stream


def get_current_state(stream: Stream) -> dict[str, Any]:
    if stream.cursor.last_epoch is None:
        return stream.create_state(stream.cursor.origin)
    position = get_consumed_position(stream)
    if position is None:
        raise BatchwellError(
            "The position is unknown, because tf.data or the loader's workers prefetch batches. "
            "In PyTorch, use num_workers=0 or torchdata's StatefulDataLoader. In Keras, use "
            "batchwell.fit. In a custom loop, pass positions=True to to_tf() or to_torch(), and "
            "call train.state_dict(position).",
            "bad_state",
        )
    return stream.create_state(position)
