import pytest

from sweep import BadInput
from sweep.cases.expression import Expression
from sweep.model.line import parse_line

KEYS = parse_line(
    "conv2d in_channels=4 size=9x7 kernel=3 stride=2x1 dtype=float16 grads=bias bias=true"
).flat()


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("kernel * dilation < 15", True),
        ("1 < kernel <= 2", False),
        ("in_channels % 8 == 4 and not batch > 1", True),
        ("stride > 1", False),
        ("max(stride) > 1", True),
        ("stride != 1", True),
        ("stride == 2x1 and size == '9x7' and kernel == 3x3", True),
        ("stride_h == 2 and stride_w == 1", True),
        ("size - kernel >= 4", True),
        ("output_size == 4x5", True),
        ("dtype in [float16, 'bfloat16']", True),
        ("kernel in range(4, 9)", False),
        ("'transpose' in op", False),
        ("bias == true and bias", True),
        ("grads == bias and grads in [input, bias]", True),
        ("padding == same", False),
        ("size_d > 0", False),
        ("(2 if bias else 3) ** 2 == gcd(12, 8)", True),
    ],
)
def test_a_condition(text, holds):
    assert Expression(text, "where").holds(KEYS) is holds


def test_same_padding_is_a_word_and_a_number():
    keys = parse_line("conv2d size=9 kernel=5 padding=same").flat()
    assert Expression("padding == same and padding == 2 and padding in [0, same]", "where").holds(keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strid > 1", "did you mean 'stride'"),
        ("dtype != 'flaot16'", "did you mean 'float16'"),
        ("kernel == '3'", "remove the quotes"),
        ("kernel == float16", "no value for kernel"),
        ("stride = 2", "stride == 2"),
        ("dtype == float32 or bfloat16", "'bfloat16' is not true or false"),
        ("kernel != (3, 3)", "write 3x5"),
        ("kernel", "not true or false"),
        ("kernel // padding > 1", "at kernel=3 padding=0: it divides by zero"),
        ("__import__('os')", "unknown function"),
        ("op.upper()", "expressions lack"),
        ("[n for n in range(3)]", "expressions lack"),
        ("9 ** 9 ** 9 > 1", r"passes 2\*\*63"),
        ("op * 999999999999", "arithmetic on 'conv2d'"),
        ("[1] * 999999999999", "arithmetic on a list"),
        ("1 in range(10 ** 12)", "limit for one key is 100,000"),
        ("1 + " * 600 + "1", "limit is 2,000"),
        ("-" * 60 + "1", "limit of 50 levels"),
        ("(" * 900 + ")" * 900, "write it as in Python"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_expression_is_explained(text, message):
    with pytest.raises(BadInput, match=message):
        Expression(text, "where").holds(KEYS)


@pytest.mark.parametrize(
    "text",
    ["stride - 3x0 == -1x1", "stride -3x0 in [0, -1x1]", "1 - stride * 1x2 == (0 if bias else -1x-1)"],
)
def test_a_minus_that_starts_a_value_belongs_to_its_first_axis(text):
    assert Expression(text, "a test").holds(parse_line("conv2d size=4 kernel=1 stride=2x1").flat())
