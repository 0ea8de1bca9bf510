import pytest
import torch
from hypothesis import given, settings

from sweep.devices.pytorch.eager import functional
from sweep.model.line import why_invalid
from tests.support import any_cases


def pytorch_output_shape(case):
    """Through the module, which works out the weight's shape by itself. None where PyTorch refuses."""
    name = f"Conv{'Transpose' * case.transposed}{case.rank}d"
    try:
        module = getattr(torch.nn, name)(case.in_channels, case.out_channels, case.kernel, groups=case.groups)
        # PyTorch skips some of its checks for an empty batch, so that is asked about as a batch of 1.
        tensors = {
            "input": torch.zeros(max(case.batch, 1), case.in_channels, *case.size),
            "weight": module.weight,
        }
        shape = functional(case, {name: tensor.double() for name, tensor in tensors.items()}).shape
    except (RuntimeError, ValueError, TypeError):
        return None
    assert module.weight.shape == case.shapes["weight"]
    return (case.batch, *shape[1:]) if min(shape) > 0 else None


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=1500)
@given(any_cases())
def test_validity_and_shapes_are_those_of_pytorch(case):
    ours = None if why_invalid(case) else case.shapes["grad_output"]
    assert ours == pytorch_output_shape(case)
