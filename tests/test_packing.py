import numpy as np
import pytest

from bandit_worker.packing import pack, unpack_fields


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "i8", "u8"])
@pytest.mark.parametrize("spread", [0, 1, 255, 256, 2**32 - 1, 2**64])
def test_integers_come_back_as_they_were_at_either_end_of_their_type(dtype, spread):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for ends in ([least, min(least + spread, most)], [max(most - spread, least), most]):
        array = np.array([ends] * 50, dtype).T
        found = unpack_fields(pack({"array": array}))["array"]
        assert (found.dtype, found.tolist(), found.flags.writeable) == (dtype, array.tolist(), True)


def test_times_of_one_commit_take_half_the_space_and_a_constant_none():
    assert len(pack({"ts_us": 1_700_000_000_000_000 + np.arange(10_000) * 1000})) < 41_000
    assert len(pack({"user": np.zeros(10_000, np.uint64)})) < 100
