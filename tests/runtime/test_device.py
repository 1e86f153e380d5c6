import numpy as np
import pytest
import torch

from posekit.runtime.device import stack_on


@pytest.mark.parametrize("count", [1, 16, 37])
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_arrays_are_stacked_in_order(device, count):
    arrays = np.random.default_rng(0).integers(0, 256, (count, 5, 3), np.uint8)
    assert stack_on(torch.device(device), list(arrays)).tolist() == arrays.tolist()
