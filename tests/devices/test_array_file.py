import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from tests.support import ROOT, cli, needs, run_on_integers, statuses

pytestmark = pytest.mark.slow

NHWC = """
import sys
import numpy as np

assert "torch" not in sys.modules
ARRAYS = "numpy"
LAYOUT, WEIGHT_LAYOUT, FORWARD_ONLY, UNSUPPORTED = "NHWC", "HWIO", True, LookupError

def conv2d(x, w, b, stride, padding, dilation, groups):
    if groups > 1:
        raise LookupError("no groups")
    x = np.pad(x, [(0, 0), *((n, n) for n in padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[:2], (1, 2))[:, :: stride[0], :: stride[1]]
    return np.einsum("nhwipq,pqio->nhwo", windows, w)
"""
LINES = [
    f"conv2d batch=2 in_channels=2 out_channels=4 size=6x7 kernel=2x3 {more}"
    for more in ("stride=2x1", "padding=1x2", "padding=same", "groups=2")
]


@pytest.mark.fresh_processes
def test_a_kernel_on_arrays_gets_its_own_layouts_and_declares_its_limits(workdir):
    Path("mine.py").write_text(NHWC)
    Path("wrong.py").write_text(NHWC.replace("windows, w)", "windows, w[::-1])"))
    rows = run_on_integers(LINES, ["mine.py", "wrong.py"], set={"grads": "none"}, out="run")
    assert statuses(rows, device="mine.py") == ["exact"] * 3 + ["unsupported"]
    assert statuses(rows, device="wrong.py") == ["wrong"] * 3 + ["unsupported"]
    cli("explain", "run", "--budget", 2)
    script = next(Path("run/repro").glob("*.py"))
    codes = [subprocess.run([sys.executable, script, name]).returncode for name in ("wrong.py", "mine.py")]
    assert codes == [1, 0]


def test_a_function_like_atens_serves_every_op(kernel):
    rows = sweep.run(
        ["conv1d size=5 kernel=2 bias=true", "conv_transpose2d size=3 kernel=2 stride=2 output_padding=1"],
        kernel("def convolution(*arguments): return torch.convolution(*arguments)"),
    )
    assert set(rows.status) <= {"exact", "close"}


@needs("mlx")
def test_the_example_for_mlx_checks_it_forward_and_backward(workdir):
    lines = [*LINES, "conv_transpose1d in_channels=2 out_channels=3 size=5 kernel=3 stride=2 bias=true"]
    rows = run_on_integers(lines, str(ROOT / "examples/libraries/on_mlx.py"))
    assert (set(rows.status), rows.tensor.nunique()) == ({"exact"}, 4)
