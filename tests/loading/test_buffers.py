import weakref

import numpy as np
import pytest

from grainspeech.base.buffers import BufferPool


def memory_of(array):
    """The allocation that a lent array lies in."""
    return array.base.base.obj.on_return.buffer.base


@pytest.mark.parametrize(("megabytes", "lent", "kept"), [(1, 12, 12), (1, 60, 40), (32, 12, 8), (200, 6, 4)])
def test_batches_that_come_back_together_are_kept_up_to_a_bound(megabytes, lent, kept):
    pool = BufferPool()
    arrays = [pool.empty((megabytes << 20,), np.uint8) for _ in range(lent)]
    memory = [weakref.ref(memory_of(array)) for array in arrays]
    del arrays
    alive = {id(each()) for each in memory if each() is not None}
    assert len(alive) == kept
    again = [pool.empty((megabytes << 20,), np.uint8) for _ in range(kept)]
    assert {id(memory_of(array)) for array in again} == alive
