import itertools
from dataclasses import replace

import numpy as np
import pytest

from sweep.judge.symptom import Symptom
from sweep.model.line import parse_line
from sweep.store.findings import RuleFit
from sweep.triage.columns import Columns, frame_of
from sweep.triage.grouping import find_bugs, tells_failures_from_passes
from sweep.triage.history import History
from sweep.triage.merging import merged

KEYS = ("batch", "in_channels", "out_channels", "kernel", "stride", "dilation")
CORNERS = ["batch > 1 and stride_h > 1", "in_channels > 1 and dilation_h > 1"]


def explained(ops, failures, status, resemblance=lambda case: None):
    """From the rows alone. `failures` has the cause of each condition."""
    keys = itertools.product(*([f"{key}=1", f"{key}=2"] for key in KEYS))
    rows = frame_of(parse_line(f"{op} size=5 {' '.join(some)}") for some in keys for op in ops)
    causes = np.select([Columns(rows)[where] for where in failures], list(failures.values()), "passes")
    failed = causes != "passes"
    verdicts = {"status": np.where(failed, status, "exact"), "cause": causes, "failed": failed}
    history = History(rows.assign(tensor="output", known=False, message="", failed_call="", **verdicts))

    def investigate(inquiry):
        evidence = inquiry.from_rows("")
        return replace(evidence, symptom=Symptom("", "", resemblance(evidence.trial.case), "", False))

    bugs = merged(history, find_bugs(history, investigate, lambda case: False))
    assert np.array_equal(np.any([bug.rows for bug in bugs], axis=0), failed)
    return bugs, history


@pytest.mark.parametrize(
    ("causes", "count"),
    [
        (["ValueError: no (k.py, line 7)"] * 2, 1),
        (["ValueError: no (k.py, line 7)", "ValueError: no (k.py, line 9)"], 2),
        # A library gives one vague message for many bugs.
        (["RuntimeError: could not create a primitive"] * 2, 2),
    ],
)
def test_one_error_from_one_line_is_one_finding(causes, count):
    bugs, history = explained(["conv2d"], dict(zip(CORNERS, causes, strict=True)), "error")
    assert len(bugs) == count
    covered = np.any([history.columns[bug.rule] for bug in bugs], axis=0)
    assert np.array_equal(covered, history.rows["failed"])


@pytest.mark.parametrize(("other", "count"), [("as if rounded to bfloat16", 1), ("zero", 2), (None, 2)])
def test_a_plain_and_a_transposed_op_with_one_symptom_and_kindred_rules_are_one_finding(other, count):
    shared = "batch > 1 and kernel_h > 1"
    failures = {
        f"op == conv2d and {shared} and stride_h > 1": "",
        f"op == conv_transpose2d and {shared} and dilation_h > 1": "",
    }

    def resemblance(case):
        return other if case.transposed else "as if rounded to bfloat16"

    bugs, _ = explained(["conv2d", "conv_transpose2d"], failures, "wrong", resemblance)
    assert len(bugs) == count
    assert all(bug.on_run.failures_covered == bug.on_run.failures for bug in bugs)


@pytest.mark.parametrize(("new_passes_covered", "tells"), [(5, True), (100, False)])
def test_one_pass_of_the_run_does_not_outvote_the_new_cases(new_passes_covered, tells):
    (bug,), history = explained(["conv2d"], {CORNERS[0]: ""}, "wrong")
    bug.on_run = RuleFit(29, 29, 1, 1)
    bug.evidence = replace(bug.evidence, tested=RuleFit(134, 134, 143, new_passes_covered))
    assert tells_failures_from_passes(history, bug) == tells
