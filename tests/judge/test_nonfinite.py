import numpy as np
import pytest

from sweep.judge.diff import Tolerance
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.judge.stages import compute
from sweep.judge.verdict import judge
from sweep.model.job import Computed
from sweep.model.line import parse_line
from sweep.model.notes import Fact, in_words
from sweep.model.roles import TENSORS
from sweep.model.verdict import Status

LINE = "conv2d batch=3 in_channels=4 out_channels=6 size=9x8 kernel=2 groups=2 bias=true fill=nonfinite"


def by_ieee(line, tensor):
    job = make_job(parse_line(line))
    with np.errstate(invalid="ignore"):
        return compute(job.case, job.operands, tensor).astype(np.float32), Expected(job, tensor)


def verdict_on(values, expected, **tolerance):
    return judge(Computed(values, "float32"), expected, Tolerance(**tolerance))


@pytest.mark.parametrize(("seed", "roles"), [(0, {"input", "grad_output"}), (1, {"weight"})])
def test_the_data_is_the_integers_with_three_values_replaced(seed, roles):
    operands = make_job(parse_line(f"{LINE} seed={seed}")).operands
    plain = make_job(parse_line(f"{LINE} seed={seed}".replace("nonfinite", "integers"))).operands
    for role, values in operands.items():
        assert list(map(str, values[values != plain[role]])) == ["nan", "-inf", "inf"] * (role in roles)


@pytest.mark.parametrize("tensor", TENSORS)
def test_plain_arithmetic_is_exact_and_any_kind_of_nonfinite_will_do(tensor):
    values, expected = by_ieee(LINE, tensor)
    assert 0 < np.isfinite(values).mean() < 1
    assert verdict_on(values, expected).status is Status.EXACT
    values[~np.isfinite(values)] = -np.inf
    assert verdict_on(values, expected).status is Status.EXACT


@pytest.mark.parametrize("tensor", TENSORS)
@pytest.mark.parametrize("tolerance", [{}, {"atol": 1e9}])
def test_a_swallowed_nan_is_wrong(tensor, tolerance):
    values, expected = by_ieee(LINE, tensor)
    values.flat[np.argmin(np.isfinite(values))] = 7
    verdict = verdict_on(values, expected, **tolerance)
    assert (verdict.status, verdict.n_diff, verdict.worst_actual) == (
        Status.WRONG,
        1,
        7,
    )
    assert "depend on a NaN" in in_words(verdict.notes)


def test_a_nan_may_spread_in_its_own_sample_and_group_only():
    def verdict_with_nan_at(*index):
        values, expected = by_ieee(LINE, "output")
        assert np.isfinite(values[index])
        values[index] = np.nan
        return verdict_on(values, expected)

    spread = verdict_with_nan_at(1, 2, 0, 5)
    assert (spread.status, spread.n_diff) == (Status.CLOSE, 1)
    assert "spread to 1 more element" in in_words(spread.notes)
    for other in ((1, 3, 0, 5), (0, 2, 0, 5), (2, 0, 0, 0)):
        verdict = verdict_with_nan_at(*other)
        assert verdict.status is Status.WRONG
        assert "leaked" in in_words(verdict.notes)


def test_finite_values_beside_a_nan_must_be_right():
    values, expected = by_ieee(LINE, "output")
    values[1, 2, 0, 5] += 1
    assert verdict_on(values, expected).status is Status.WRONG


def test_a_tensor_with_nothing_finite_is_a_weak_check():
    verdict = verdict_on(*by_ieee("conv2d size=3 kernel=3 fill=nonfinite", "output"))
    assert (verdict.status, verdict.notes[-1].fact) == (Status.EXACT, Fact.NOTHING_FINITE)
