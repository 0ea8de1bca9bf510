"""Device against device, on kernels whose differences are known."""

import re
from pathlib import Path

import pytest

import sweep
from tests.stored_runs import invoke
from tests.support import sizes

pytestmark = pytest.mark.slow

# By the input's size: the same, a last bit off, a whole number off, and a column short.
KERNEL = """
    def conv2d(x, *rest, **named):
        y = F.conv2d(x, *rest, **named)
        return {4: y, 5: y, 6: y * (1 + 2**-23), 7: y + 3, 8: y[..., 1:]}[x.shape[-1]]
"""


def test_every_report_counts_how_two_devices_differ(kernel):
    sweep.run(sizes(4, 5, 6, 7, 8), ["cpu,threads=1", kernel(KERNEL)], set=["grads=none"], out="run")
    row = r"output of conv2d, float32[ |`]+2[ |]+1[ |]+2[ |]+3[ |]+kernel.py in 2"
    assert re.search(row, invoke("show", "run").stdout)
    assert re.search(row, invoke("diff", "run", "-d", "cpu,threads=1", "-d", "kernel.py").stdout)
    invoke("report", "run", "--markdown", "run.md")
    assert re.search(row, Path("run.md").read_text())
    short = invoke("show", "run", "--where", "device == cpu", "--columns", "status", "--format", "csv")
    assert short.stdout.replace('"', "").split() == ["status", *["exact"] * 5]
