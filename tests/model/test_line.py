import hashlib

import pytest
from hypothesis import given

from sweep import BadInput
from sweep.model.line import parse_line
from tests.support import valid_cases


def test_the_canonical_line_has_a_fixed_order_and_no_defaults():
    case = parse_line(
        "conv2d  fill=normal groups=2 kernel=5x5 stride = 1 size=9X7 out_channels=2 in_channels=4 bias=True"
    )
    line = "conv2d in_channels=4 out_channels=2 size=9x7 kernel=5 groups=2 bias=true fill=normal"
    assert case.line == line
    assert case.id == hashlib.sha256(line.encode()).hexdigest()[:16]


def test_the_order_of_every_key_is_pinned():
    line = (
        "conv_transpose2d batch=2 in_channels=4 out_channels=6 size=9x7 kernel=3x2 stride=2 padding=1 "
        "output_padding=1x0 dilation=2 groups=2 bias=true dtype=bfloat16 input_layout=strided "
        "weight_layout=permuted grad_layout=expanded grads=bias fill=ones seed=3"
    )
    op, *words = line.split()
    assert parse_line(" ".join([op, *reversed(words)])).line == line


@given(valid_cases)
def test_a_line_reads_back_as_its_case(case):
    assert parse_line(case.line) == case


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("size=3 kernel=1", "starts with its op"),
        ("conv2 size=3 kernel=1", "did you mean 'conv2d'"),
        ("conv2d size=3", "kernel is missing"),
        ("conv2d size=3 kernal=1", "did you mean 'kernel'"),
        ("conv2d size=3 kernel=1 kernel=2", "given twice"),
        ("conv2d size=3 kernel=1 bias", "not KEY=VALUE"),
        ("conv2d size=3 kernel=1.5", "'1.5' is no value for kernel"),
        ("conv2d size=3 kernel_h=1", "kernel=5x3"),
        ("conv2d size=3 kernel=1 dtype=flaot16", "did you mean 'float16'"),
        ("conv2d size=3x3x3 kernel=1", "one for each axis"),
        ("conv2d size=3 kernel=1 stride=0", "stride must be at least 1"),
        ("conv2d size=3 kernel=4", "must fit"),
        ("conv2d size=3 kernel=1 output_padding=1", "unless the op is transposed"),
        ("conv2d size=3 kernel=1 grads=bias", "needs bias=true"),
        (f"conv2d size={'9' * 5000} kernel=1", "no value for size"),
    ],
)
def test_a_bad_line_is_explained(line, message):
    with pytest.raises(BadInput, match=message):
        parse_line(line)
