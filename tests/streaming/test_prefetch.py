import gc
import time
from threading import Event

import pytest

from batchwell._streaming.prefetch import prefetch


@pytest.mark.slow
def test_abandoned_nested_prefetch_closes_source_without_garbage_collection():
    closed = Event()

    def produce_slowly():
        try:
            yield 1
            time.sleep(0.6)
            yield from range(4)
        finally:
            closed.set()

    gc.disable()
    try:
        next(prefetch(prefetch(produce_slowly())))
        assert closed.wait(10)
    finally:
        gc.enable()
