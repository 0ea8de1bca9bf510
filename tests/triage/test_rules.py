import numpy as np
import pytest

from sweep.cases.expression import Expression
from sweep.cases.neighbours import at_random
from sweep.cases.stable_random import StableRandom
from sweep.model.keys import RANKS
from sweep.model.line import parse_line, why_invalid
from sweep.model.verdict import Status
from sweep.store.migration import facts_in
from sweep.triage.atoms import atoms_for
from sweep.triage.columns import Columns, frame_of
from sweep.triage.rules import learn_rule, learn_with_probes


def wander(op, count):
    rng, cases = StableRandom(op), [parse_line(f"{op} size=5 kernel=2")]
    while len(cases) < count:
        if (case := at_random(cases[-1], rng)) and case.in_channels + case.out_channels < 300:
            cases.append(case)
    return cases


@pytest.mark.parametrize("op", RANKS)
def test_neighbours_are_valid_and_every_atom_marks_the_cases_that_its_text_holds_for(op):
    cases = wander(op, 200)[::25]
    assert not any(map(why_invalid, cases))
    keys = [case.flat() for case in cases]
    for atom, marks in atoms_for(RANKS[op], Columns(frame_of(cases))):
        assert list(marks) == list(map(Expression(atom.text, "test").holds, keys)), atom.text


@pytest.mark.parametrize(
    "rule",
    [
        "stride_h > 1 and dilation_h > 1",
        "groups > 1 and in_channels == groups",
        "kernel_h != kernel_w and dtype == float16",
        "padding_w > dilation_w * (kernel_w - 1)",
        "(size_h + 2 * padding_h - dilation_h * (kernel_h - 1) - 1) % stride_h != 0",
        "batch >= 16 and out_channels % 8 != 0",
        "in_channels // groups * kernel_h * kernel_w % 8 != 0",
        "batch * output_size_h * output_size_w >= 256",
    ],
)
def test_a_rule_is_found_again_through_noise(rule):
    cases = wander("conv2d", 12_000)[::4]
    frame = frame_of(cases)
    inside = Columns(frame)[rule]
    lucky = np.random.RandomState(0).random_sample(len(cases)) < 0.04
    learnt = learn_rule(frame.assign(failing=inside & ~lucky), cases[np.argmax(inside & ~lucky)])
    assert len(learnt.atoms) == rule.count(" and ") + 1
    assert np.array_equal(Columns(frame)[str(learnt)], inside)


def test_equal_extents_get_one_rule_and_not_one_for_each_extent():
    extents = (16, 24, 32, 48)
    cases = [parse_line(f"conv2d out_channels={c} size={n} kernel=1") for c in extents for n in extents]
    frame = frame_of(cases).assign(failing=[case.out_channels == case.size[0] for case in cases])
    assert str(learn_rule(frame, cases[0])) == "output_size == out_channels"


def test_probes_that_meet_other_bugs_do_not_outvote_a_small_run():
    def marked(cases):
        frame = frame_of(cases)
        return frame.assign(failing=Columns(frame)["max(dilation) > 1 or max(stride) > 1 or groups > 1"])

    lines = [f"conv2d size={n} kernel={k} dilation={d}" for n in (7, 8, 9) for k in (2, 3) for d in (1, 2, 3)]
    run, anchor = marked(map(parse_line, lines)), parse_line(lines[1])
    probes = marked(wander("conv2d", 1200)[::4])
    rule = learn_with_probes(run, probes, anchor)
    assert list(Columns(run)[str(rule)]) == list(run["failing"])


@pytest.mark.parametrize(
    ("status", "one", "same", "other"),
    [
        (
            Status.ERROR,
            "RuntimeError: shape [1, 4] is invalid for 12 (k.py, line 7)",
            "only sometimes, even alone: RuntimeError: shape [2, 3, 5] is invalid for 8 (k.py, line 7)",
            "RuntimeError: shape [1, 4] is invalid for 12 (k.py, line 17)",
        ),
        (
            Status.CRASH,
            "the worker was killed by SIGSEGV (signal 11); its output ended:\nabc",
            "known: a; b (link); the worker was killed by SIGSEGV (signal 11)",
            "the worker was killed by SIGABRT (signal 6)",
        ),
        (
            Status.WRONG,
            "1 of 4 elements wrong",
            "in a rerun on integers, 3 of 9",
            "the call changed its operands: input",
        ),
        (
            Status.WRONG_SHAPE,
            "shape [1], expected [2]",
            "shape [3], expected [4]",
            "dtype float64, expected float32",
        ),
    ],
)
def test_a_cause_is_what_a_message_keeps_from_case_to_case(status, one, same, other):
    causes = [facts_in(status, message)["cause"] for message in (one, same, other)]
    assert causes[0] == causes[1] != causes[2]
