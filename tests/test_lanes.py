import numpy as np
import pytest
from numba import njit

from geosplat import lanes


def elementwise(function, values):
    @njit
    def apply(values, results):
        for offset in range(0, len(values), lanes.WIDTH):
            lanes.store(results, offset, function(lanes.load(values, offset)))

    results = np.empty_like(values)
    apply(values, results)
    return results


def test_exp2_and_log_are_as_accurate_as_they_say():
    exponents = np.linspace(-60, 60, 16_000, dtype=np.float32)
    np.testing.assert_allclose(elementwise(lanes.exp2, exponents), np.exp2(exponents.astype(float)), rtol=3e-7)
    values = np.geomspace(1e-4, 1e4, 16_000, dtype=np.float32)
    np.testing.assert_allclose(elementwise(lanes.log, values), np.log(values.astype(float)), rtol=0, atol=3e-6)


@pytest.mark.parametrize("size", [0, 1, 100, 100_000])
def test_aligned_arrays_start_a_cache_line(size):
    array = lanes.aligned_empty(size)
    assert len(array) == size and (size == 0 or array.ctypes.data % 64 == 0)
