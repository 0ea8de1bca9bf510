import pytest

from sweep.model.keys import KEYS
from sweep.model.kinds import PerAxis

# What the devices that were written for the first release expect. Never change it.
FIRST_RELEASE = {
    **dict.fromkeys(["batch", "in_channels", "out_channels", "groups", "seed"], ""),
    **dict.fromkeys(["size", "kernel", "stride", "output_padding", "dilation"], ""),
    **dict.fromkeys(["input_layout", "weight_layout"], "contiguous channels_last strided permuted"),
    "op": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "padding": "same valid",
    "bias": "False True",
    "dtype": "float32 float64 float16 bfloat16",
    "grad_layout": "contiguous channels_last strided permuted expanded",
    "grads": "all none input weight bias",
    "fill": "integers normal uniform ones nonfinite",
}

# These came later, but change only the operands and ask nothing new of a function's signature.
ONLY_OPERANDS = {
    **dict.fromkeys(
        ["input_layout", "weight_layout", "grad_layout"], "offset channel_slice channels_last_slice"
    ),
    "bias_layout": "contiguous strided",
    "grads": "weight_bias input_weight input_bias",
    "fill": "model_exact model zeros",
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_just_what_asks_for_a_new_argument_needs_a_feature(key):
    assert bool(key.feature) == (key.name not in FIRST_RELEASE | ONLY_OPERANDS)
    if not key.feature:
        plain = {str(word) for word in key.kind.words if not key.features_of(word)}
        assert plain == {*FIRST_RELEASE.get(key.name, "").split(), *ONLY_OPERANDS.get(key.name, "").split()}
    if isinstance(key.kind, PerAxis) and key.kind.may_be_negative:
        assert key.features_of((1, -1)) > key.features_of((1, 2))
