import re
import signal
import subprocess
from pathlib import Path

import pytest

from sweep.devices.spec import parse_devices
from sweep.selftest.hardware.drill import drill
from tests.stored_runs import invoke
from tests.support import ROOT, SWEEP, cli, environment, install_mine, wait_until

# Arrays only, so that its workers start at once. It flips kernels of 5.
DEVICE = """
import numpy as np
from sweep.plugin import Option, Runtime

def correlate(calls, tf32):
    results = []
    for call in calls:
        x, w = (call.operands[name].astype(float) for name in "xw")
        x = np.pad(x, [(0, 0), (0, 0), *zip(call.before, call.after)])
        w = w[..., ::-1] if w.shape[-1] == 5 else w
        windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
        y = np.tensordot(windows, w, [(1, 4, 5), (1, 2, 3)]).transpose(0, 3, 1, 2)
        y = y[..., :: call.stride[0], :: call.stride[1]] + call.operands.get("b", np.zeros(1))[:, None, None]
        results.append(y.astype(call.dtype))
    return results

class Mine(Runtime):
    packages = {"numpy": "numpy"}
    options = (Option("tf32", ("off", "on"), ""),)
    compute = correlate

    def limit(self, call):
        is_plain = not call.transposed and call.groups == 1 and call.dilation == (1, 1)
        return None if is_plain and call.tensor == "output" and call.dtype != "bfloat16" else "not plain"
"""


@pytest.fixture
def installed(workdir, monkeypatch):
    def install(source):
        install_mine(source, monkeypatch)
        return environment(PYTHONPATH=f"{ROOT}:{workdir}")

    return install


@pytest.mark.slow
def test_the_report_has_every_step_and_a_bug_that_only_the_calibration_meets(installed):
    # A GPU's machine may have none of these.
    for module in ("plotly", "openpyxl", "psutil"):
        Path(f"{module}.py").write_text("raise ImportError")
    done = cli("selftest", "-d", "mine", "--hardware", "--sample", 400, env=installed(DEVICE))
    assert done.returncode == 1, done.stdout + done.stderr
    (report,) = (path.read_text() for path in Path("results").glob("*-hardware.md"))
    assert len(report) < 10_000
    assert "FAILS" not in report
    for text in (
        "FAILED: ",
        "SIGABRT",
        "timeout: no answer",
        "times as fast",
        "calibration | mine,tf32=on | float32",
    ):
        assert text in report
    assert re.search(r"only \d+ of [\d,]+ tensors checked", report)
    assert re.search(r'^sweep case "conv2d .*kernel=(\dx)?5\b.*" -d mine$', report, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL, signal.SIGALRM])
def test_an_interrupt_or_a_time_limit_leaves_a_report(installed, ending):
    command = [*SWEEP, "selftest", "-d", "mine", "--hardware", "--markdown", report := Path("report.md")]
    with subprocess.Popen(command, env=installed(DEVICE), stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: report.exists() and "step 2/4" in report.read_text())
        process.send_signal(ending)
    assert process.returncode == {signal.SIGTERM: 130, signal.SIGALRM: 3}.get(ending, -ending)
    how = "ran out of its ten minutes in" if ending == signal.SIGALRM else "has got no further than"
    assert f"INCOMPLETE: the test {how} step 2/4" in report.read_text()
    assert "| ok | uneven padding |" in report.read_text()


@pytest.mark.slow
def test_the_drill_fails_a_device_that_does_not_come_back_after_a_crash(installed):
    installed(
        DEVICE
        + """
    def hardware(self):
        with open("starts", "a") as log:
            log.write("x")
            assert log.tell() < 3, "the device is busy"
        return super().hardware()
"""
    )
    (check,) = drill(parse_devices(["mine"])[0])
    assert "the device is busy" in check.failure


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["--hardware"], "give -d DEVICE"),
        (["--hardware", "-d", "cpu", "--strict"], "at most --markdown"),
        (["--hardware", "-d", "cpu,xla"], "once for each"),
        (["-d", "cpu", "--markdown", "x.md"], "add -d DEVICE --hardware"),
        (["--hardware", "-d", "cpu", "--markdown", "."], "is a folder"),
    ],
)
def test_bad_use_is_refused_before_any_work(workdir, arguments, cure):
    done = invoke("selftest", *arguments)
    assert (done.exit_code, cure in done.stderr) == (2, True)


def test_the_readme_lists_the_hardware_of_the_kept_reports():
    reports = sorted((ROOT / "docs" / "hardware").glob("*.md"))
    rows = [f"{path.read_text().splitlines()[4]} [report](docs/hardware/{path.name}) |" for path in reports]
    listed = re.findall(r"^.*\[report\]\(docs/hardware/.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert listed == rows, "the README's table should hold:\n" + "\n".join(rows)
    assert rows
