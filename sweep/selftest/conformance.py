"""Whether a device is wired up rightly, on cases that any sound library gets right."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from sweep.devices.spec import DeviceSpec
from sweep.judge.bounds import WHOLE_NUMBER_SLACK
from sweep.judge.operands import make_job
from sweep.known.matching import Matcher
from sweep.known.rules import shipped_rules
from sweep.model.case import Case
from sweep.model.dtypes import FLOAT_DTYPES
from sweep.model.errors import located
from sweep.model.job import Array, Computed, DeviceInfo, NoResult
from sweep.model.line import parse_line
from sweep.model.notes import ACCEPTABLE_CAUSES, NAMED_CAUSES
from sweep.model.text import one_line
from sweep.model.verdict import Status, Verdict
from sweep.runner.check import Checked
from sweep.runner.orders import LaneSetup
from sweep.runner.process import DeviceProcess
from sweep.triage.bug_report import run_script
from sweep.triage.inquiry import Evidence
from sweep.triage.probe import Prober
from sweep.triage.repro import BUG, write_script
from sweep.triage.rules import Rule
from sweep.triage.trial import Signature, Trial

# No two numbers of a case are alike, so that no mix-up of two arguments or axes can pass.
_LAYER = "batch=2 in_channels=4 out_channels=6 size=9x8 kernel=3x2 bias=true"
_FORWARD = f"{_LAYER} grads=none"
_CASES = {
    "stride, padding, dilation, groups": [f"conv2d {_FORWARD} stride=2x1 padding=1x2 dilation=1x3 groups=2"],
    # For a device that declines one of the others.
    "stride alone": [f"conv2d {_FORWARD} stride=2x1"],
    "new values in a known shape": [f"conv2d {_FORWARD}", f"conv2d {_FORWARD} seed=1"],
    "uneven padding": [f"conv2d {_FORWARD} padding=same"],
    "the transposed op": [f"conv_transpose2d {_FORWARD} stride=3x2 padding=1x0 output_padding=1x0"],
    "groups in the transposed op": [f"conv_transpose2d {_FORWARD} groups=2"],
    "1d and 3d": [
        "conv1d in_channels=2 out_channels=3 size=7 kernel=4 grads=none",
        "conv3d in_channels=2 out_channels=3 size=4x5x6 kernel=3x1x2 grads=none",
    ],
    "gradients": [f"conv2d {_LAYER} padding=1x0"],
    "float32 is not narrowed": [f"conv2d {_FORWARD} fill=normal"],
    "float64": [f"conv2d {_FORWARD} dtype=float64 fill=normal"],
    "float16": [f"conv2d {_FORWARD} dtype=float16"],
    "bfloat16": [f"conv2d {_FORWARD} dtype=bfloat16"],
}


@dataclass(frozen=True)
class Check:
    name: str
    failure: str = ""
    # What the device declared that it lacks.
    limit: str = ""
    # The library's own bug, or its algorithm's rounding, which is no fault of the wiring.
    known: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.name, self.failure or self.known or self.limit]))

    @property
    def word(self) -> str:
        return "FAILS" if self.failure else "known" if self.known else "limit" if self.limit else "ok"


def plain_cases() -> Iterator[Case]:
    """Even a kernel that is made for one kind of layer should take one of these."""
    shapes = ("out_channels=16", "out_channels=16 padding=1", "out_channels=8 groups=8")
    for op, shape, side, dtype in product(("conv2d", "conv_transpose2d"), shapes, (3, 5, 1), FLOAT_DTYPES):
        yield parse_line(f"{op} in_channels=8 {shape} size=8 kernel={side} dtype={dtype}")


def is_sound(row: Verdict) -> bool:
    """Whether the device gave this tensor, with no more than rounding in it."""
    return row.status in (Status.EXACT, Status.CLOSE, Status.IMPRECISE)


def conformance(spec: DeviceSpec) -> Iterator[Check]:
    """Raises Unavailable for a device that cannot run here."""
    setup = LaneSetup([spec], {})
    with closing(DeviceProcess(spec, setup.limits, dict(os.environ), echo=False)) as process:
        with located(f"device {spec.label}"):
            process.info = info = process.start()
        described = info.platform and info.hardware and info.versions
        yield Check("it names its platform, hardware and versions", "" if described else f"it says {info}")
        prober, seen = Prober(process, info, setup), []
        # Whether a rule covers a user's own code takes further calls to tell, so only a run does that.
        rules = Matcher([] if spec.runs_own_code else shipped_rules(), [spec], {spec.label: info})
        for name, lines in _CASES.items():
            seen += (some := [one for line in lines for one in prober.look_at_all(parse_line(line))])
            yield _verdict(name, [one.verdict for one in some], rules)
        if not _takes_any(seen):
            seen = next(filter(_takes_any, map(prober.look_at_all, plain_cases())), seen)
            yield _verdict("a plain layer", [one.verdict for one in seen], rules)
        yield Check(
            "it checks something", "" if any(is_sound(one.verdict) for one in seen) else "no tensor passed"
        )
        passed = [one for one in seen if one.verdict.status in (Status.EXACT, Status.CLOSE)]
        if prober.pack_size > 1 and passed:
            yield Check("cases that run together give what they give alone", _packing_fault(process, passed))
        process.stop()  # the scripts need the hardware
        # One of the output, and one of a gradient.
        for checked in {one.verdict.tensor == "output": one for one in reversed(passed)}.values():
            yield Check(
                f"a repro script for {checked.verdict.tensor}", _script_fault(spec, info, checked, setup)
            )


def _takes_any(seen: Sequence[Checked]) -> bool:
    return any(one.verdict.status is not Status.UNSUPPORTED for one in seen)


def _verdict(name: str, rows: Sequence[Verdict], rules: Matcher) -> Check:
    excuses = [(row, _excuse(row, rules)) for row in rows if row.failed]
    failures = [f"{r.tensor} {r.status.value}: {r.message} (`{r.case}`)" for r, why in excuses if not why]
    limits = [f"{row.tensor}: {row.message}" for row in rows if row.status is Status.UNSUPPORTED]
    return Check(
        name, *(one_line(next(iter(texts), "")) for texts in (failures, limits, [why for _, why in excuses]))
    )


def _excuse(row: Verdict, rules: Matcher) -> str:
    if row.cause in ACCEPTABLE_CAUSES:
        return NAMED_CAUSES[row.cause]
    about = rules.expectations([row.case]).get((row.case.line, row.device), {})
    return next((rule.reason for rule in about.values() if rule.describes(row)), "")


def _packing_fault(process: DeviceProcess, passed: Sequence[Checked]) -> str:
    """A run would split a pack that fails, and so hide a device that can take none."""
    alone = {
        (one.job.case, one.verdict.tensor): one.answer for one in passed if one.job.case.fill == "integers"
    }
    jobs = [make_job(case) for case in dict.fromkeys(case for case, _ in alone)][: process.spec.pack_size]
    (together,) = process.run_packs([jobs])
    if fault := together[0].fault:
        return one_line(fault.message)
    outcomes = {job.case: outcome for job, outcome in zip(jobs, together, strict=True)}
    for (case, tensor), before in alone.items():
        now = outcomes[case].answers[tensor] if case in outcomes else before
        if isinstance(now, NoResult):
            return one_line(now.message)
        if isinstance(before, Computed) and not _is_the_same(before.values, now.values):
            return f"{tensor} differs (`{case}`)"
    return ""


def _is_the_same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool((np.abs(one - other) <= 2 * WHOLE_NUMBER_SLACK).all())


def _script_fault(spec: DeviceSpec, info: DeviceInfo, checked: Checked, setup: LaneSetup) -> str:
    """It must pass as it is. With the reference put off, it must say that it found a bug."""
    trial = Trial(checked.job.case, checked.verdict.tensor, Signature(Status.WRONG, ""))
    text = write_script(Evidence(trial, "", Rule(())), spec, info, None, setup).text
    comparison = text[text.index("\nactual, dtype, changed =") :]
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "repro.py")).write_text(f'{text}print("PASSED")\nexpected += 1{comparison}')
        code, output = run_script(script, spec.python)
    if "PASSED" in output and code == 1 and BUG in output:
        return ""
    return f"it ended with: {output.splitlines()[-1] if output else code}"
