import hashlib
import json
from pathlib import Path

import pytest

import sweep
from tests.support import cli, run_on_integers, sizes, statuses, write_cases

pytestmark = pytest.mark.slow

WITH_BIAS = "conv2d in_channels=2 out_channels=3 size=6x5 kernel=3x2 stride=2x1 bias=true"
TRANSPOSED = (
    "conv_transpose2d in_channels=2 out_channels=2 size=3 kernel=2 stride=2 output_padding=1 groups=2"
)


def test_a_file_may_name_its_parameters_as_it_likes(kernel):
    source = """
        def conv2d(x, w, b, s, p, d, g):
            return F.conv2d(x, w, b, s, p, d, g)
        def conv_transpose2d(input, weight, bias=None, *, stride, **rest):
            return F.conv_transpose2d(input, weight, bias, stride, **rest)
    """
    assert statuses(run_on_integers([WITH_BIAS, TRANSPOSED], [kernel(source)])) == ["exact"] * 7


def test_each_kind_of_declared_limit_is_unsupported(kernel):
    source = """
        def supports(case):
            return {4: False, 5: "too odd"}.get(case.size[0], True)
        def conv2d(x, *arguments, **named):
            if x.shape[-1] == 6:
                raise NotImplementedError("not six")
            return F.conv2d(x, *arguments, **named)
    """
    rows = run_on_integers([*sizes(4, 5, 6, 7), TRANSPOSED], [kernel(source)])
    assert not rows.failed.any()
    assert statuses(rows, size_h=7) == ["exact"] * 3
    assert list(rows[rows.status == "unsupported"].message.unique()) == [
        "supports(case) declines it",
        "too odd",
        "not six",
        "the file defines no conv_transpose2d",
    ]


def test_a_forgotten_return_in_supports_is_no_declared_limit(kernel):
    rows = sweep.run(sizes(4), [kernel("conv2d = F.conv2d\ndef supports(case): pass")])
    assert statuses(rows) == ["error"] * 3


def test_convolution_backward_gives_the_gradients(kernel):
    source = """
        def convolution_backward(*arguments):
            assert all(type(arguments[n]) is list for n in (4, 5, 6, 8, 10))
            if arguments[-1][2]:
                raise NotImplementedError("no bias gradient")
            return torch.ops.aten.convolution_backward(*arguments)
    """
    rows = run_on_integers([WITH_BIAS, TRANSPOSED, "conv2d size=5 kernel=2x3 padding=same"], [kernel(source)])
    assert set(statuses(rows, tensor="output")) == set(statuses(rows, tensor="grad_bias")) == {"unsupported"}
    assert statuses(rows, tensor="grad_input") == statuses(rows, tensor="grad_weight") == ["exact"] * 3


def test_faults_get_their_statuses(kernel):
    source = """
        def conv2d(x, w, *arguments, **named):
            size = x.shape[-1]
            y = F.conv2d(x, w.flip(-1) if size == 4 else w.detach() if size == 5 else w, *arguments, **named)
            if size == 6:
                x.data.zero_()
            return {7: y[..., 1:], 8: y.double(), 9: None}.get(size, y)
    """
    rows = sweep.run(sizes(*range(4, 11)), [kernel(source)])
    assert {size: statuses(rows, size_h=size) for size in range(4, 11)} == {
        4: ["wrong", "wrong", "wrong"],
        5: ["exact", "exact", "error"],
        6: ["wrong", "wrong", "wrong"],
        7: ["wrong_shape", "wrong_shape", "wrong_shape"],
        8: ["wrong_shape", "exact", "exact"],
        9: ["error", "error", "error"],
        10: ["exact", "exact", "exact"],
    }
    assert "changed its operands: input" in rows[rows.size_h == 6].message.iloc[0]


def test_the_manifest_hashes_the_file_and_its_helpers(kernel):
    kernel("conv2d = F.conv2d", "helper.py")
    sweep.run(sizes(4), [kernel("from helper import conv2d")], out="run")
    assert json.loads(Path("run/manifest.json").read_text())["devices"][0]["files"] == {
        name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("kernel.py", "helper.py")
    }


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("def conv2d(:", 2, "SyntaxError"),
        ("raise ValueError('early')", 2, "line 4: ValueError: early"),
        ("sys.exit(0)", 2, "SystemExit"),
        ("convolve = F.conv2d", 2, "defines nothing to check"),
        ("conv2d = F.conv2d\nDEVICE = 'gpu'", 2, "DEVICE: 'gpu' is not a device"),
        ("import not_installed", 3, "install what the file imports"),
        ("conv2d = F.conv2d\nDEVICE = 'cuda:99'", 3, "not available"),
        ("os.abort()", 3, "SIGABRT"),
        ("conv1d = F.conv1d", 3, "checked nothing"),
    ],
)
def test_a_file_that_cannot_be_checked_is_never_green(kernel, source, code, message):
    done = cli("run", write_cases(sizes(4)), "-d", kernel(source))
    assert done.returncode == code
    assert message in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
