"""A device that was written before a feature existed never gets a case that has it."""

from pathlib import Path

import sweep
from tests.support import ROOT, cli, environment, install_entry_point, run_on_integers, statuses, write_cases

PLAIN = "conv2d size=5 kernel=2 grads=none"
LATER = [f"{PLAIN} padding_after=1", f"{PLAIN} padding=-1"]
PLUG_IN = """
import numpy as np
from sweep.plugin import Runtime

def run_all(calls):
    assert all(call.before == call.after == (0, 0) for call in calls)
    windows = [np.lib.stride_tricks.sliding_window_view(call.operands["x"], (2, 2), (2, 3)) for call in calls]
    return [np.einsum("nchwij,kcij->nkhw", x, call.operands["w"]) for x, call in zip(windows, calls)]

class Old(Runtime):
    packages = {"numpy": "numpy"}
    compute = run_all
    pack_size = 8
    features = ["padding_after", "negative_padding"]
"""


def test_a_file_and_a_rewrite_are_not_handed_it(kernel):
    source = """
    def supports(case):
        assert case.padding == (0, 0) and case.pads == ((0, 0), (0, 0))
        return True

    conv2d = F.conv2d
    """
    rows = run_on_integers(
        [PLAIN, *LATER], [kernel(source), "cpu,backward=torch.nn.grad:conv2d_input"], progress=False
    )
    assert statuses(rows) == ["exact"] * 2 + ["unsupported"] * 4
    assert rows.message.iloc[-1] == "the device does not take cases with negative_padding"


def test_a_plug_in_gets_the_rest_of_its_pack(workdir):
    Path("old_device.py").write_text(PLUG_IN)
    install_entry_point("old", "old_device:Old")
    cases = write_cases([LATER[0], PLAIN, LATER[1], f"{PLAIN} seed=1"])
    done = cli(
        "run",
        cases,
        "-d",
        "old",
        "--out",
        "run",
        "--set=fill=integers",
        env=environment(PYTHONPATH=f"{ROOT}:{workdir}"),
    )
    assert "PASSED: only 2 of 4 tensors checked" in done.stdout, done.stdout + done.stderr
    assert statuses(sweep.load("run")) == ["unsupported", "exact"] * 2
    assert "old_device" not in Path("run/manifest.json").read_text()
