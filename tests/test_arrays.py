import numpy as np
import pytest

from bandit_worker.arrays import flat_index


@pytest.mark.parametrize("shape", [(1, 255), (1, 256), (16, 16), (257, 255), (70_000, 70_000)])
def test_a_flat_index_reaches_the_last_cell_at_the_edge_of_each_type(shape):
    row, column = np.array([[0, size // 2, size - 1] for size in shape], np.int32)
    assert np.array_equal(
        flat_index(row, column, shape), np.ravel_multi_index((row, column), shape)
    )
