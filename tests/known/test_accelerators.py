"""What a run makes of correct accelerator algorithms. Rules go by the label, so a control can be `cuda`."""

from pathlib import Path

import pytest

import sweep
from tests.support import ROOT, cli, environment, install_entry_point, run_on_integers, write_cases

pytestmark = pytest.mark.slow

WINOGRAD = "conv2d batch=2 in_channels=16 out_channels=4 size=13 kernel=5"
GROUPED = "conv2d batch=3 in_channels=4 out_channels=6 size=6 kernel=3 groups=2 fill=nonfinite"


def failing(rows):
    return set(rows[rows.failed].device)


def test_winograd_is_known_on_cuda_unless_strict_and_elsewhere_the_summary_gives_the_cure(workdir):
    done = cli(
        "run",
        write_cases([WINOGRAD]),
        "-d",
        "control:winograd_9,name=cuda,control:winograd_9",
        "--out=run",
        "--set=fill=integers",
    )
    assert "1 case on cuda: cuDNN may pick a Winograd algorithm" in done.stdout
    assert "To accept that: --known winograd" in done.stdout
    assert failing(sweep.load("run")) == {"control:winograd_9"}
    assert run_on_integers([WINOGRAD], "control:winograd_9,name=cuda", strict=True).failed.all()


def test_a_shipped_rule_accepts_its_finding_and_no_bug_beside_it(workdir):
    devices = [
        f"control:{name}{slip}" for name in ("winograd_9", "block_diagonal") for slip in ("", "+dropped_tap")
    ]
    rows = sweep.run([WINOGRAD, GROUPED], devices, known=["winograd", "nan_across_groups"])
    assert failing(rows) == set(devices[1::2])
    assert set(rows[rows.known].cause) == {"winograd", "nan_across_groups"}


def test_on_a_tpu_only_what_torch_xla_cannot_ask_for_is_known_and_said_once(workdir):
    install_entry_point("tpu", "tpu:OnePass")
    Path("tpu.py").write_text(
        "from dataclasses import replace\n"
        "from sweep.selftest.device import ControlDevice\n"
        "class OnePass(ControlDevice):\n"
        "    def start(self):\n"
        "        self.target = 'control:bfloat16_pass'\n"
        "        tpu = dict(platform='tpu', versions={'torch-xla': '2.9.0'}, narrow_float32=False)\n"
        "        return replace(super().start(), **tpu)\n"
    )
    cases = write_cases(f"{op} size=8 kernel=3 fill=normal" for op in ("conv2d", "conv_transpose2d"))
    done = cli(
        "run", cases, "-d", "tpu,name=xla", "--out=run", env=environment(PYTHONPATH=f"{ROOT}:{workdir}")
    )
    assert done.stdout.count("torch-xla ignores `precision`") == 1
    rows = sweep.load("run")
    assert set(rows.status) == {"imprecise"}
    asked_for = rows[~rows.known]
    assert list(zip(asked_for.op, asked_for.tensor, strict=True)) == [
        ("conv2d", "output"),
        ("conv_transpose2d", "grad_input"),
    ]
