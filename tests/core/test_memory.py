import numpy as np

from batchwell._core import memory


def test_buffer_is_reused_only_when_no_view_is_left():
    shape, dtype = (1000, 777), np.dtype("float32")
    block = memory.allocate_array(shape, dtype)
    address, view = block.ctypes.data, block[5][:3]
    assert address % 64 == 0
    del block
    other = memory.allocate_array(shape, dtype)
    assert not np.shares_memory(other, view)
    del view
    assert memory.allocate_array(shape, dtype).ctypes.data == address
