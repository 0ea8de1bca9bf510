import itertools
import tomllib

import pytest

from sweep import BadInput
from sweep.cases.stable_random import StableRandom
from sweep.report.plan import plan_lines
from tests.support import lines_of, plan_of

GRID = '[[grid]]\nop = "conv2d"\n'
HUGE = GRID + (
    'size_h = "range(1, 20)"\nsize_w = "range(1, 20)"\nkernel = "range(1, min(size, 9) + 1)"\n'
    'in_channels = "range(1, 99)"\nout_channels = "range(1, 99)"\nseed = "range(999)"\ngroups = [1, 2]\n'
)
TANGLED = """
[[grid]]
op = ["conv2d", "conv_transpose2d"]
size = "range(1, 7)"
kernel = "range(1, size + 3)"
padding = [0, 1, "same"]
stride = [1, 2]
output_padding = "range(stride)"
groups = [1, 2, 3]
in_channels = [1, 6]
out_channels = "[groups, 4]"
bias = [true, false]
grads = ["all", "bias"]
where = "output_size < 9 and (groups > 1 or stride == 1)"
"""
TANGLED_KEYS = [key for key in tomllib.loads(TANGLED)["grid"][0] if key != "where"]


def tuples_of(cases, keys, order):
    rows = ([(key, getattr(case, key)) for key in keys] for case in cases)
    return {some for row in rows for some in itertools.combinations(row, order)}


@pytest.mark.parametrize(("order", "name", "size"), [(2, "pairs", 90), (3, "triples", 420)])
def test_a_small_sample_meets_every_valid_tuple_and_says_so(order, name, size):
    whole, sample = plan_of(TANGLED), plan_of(TANGLED, sample=size)
    wanted = tuples_of(whole, TANGLED_KEYS, order)
    assert size < whole.census.cases / 3
    assert set(sample) < set(whole)
    assert tuples_of(sample, TANGLED_KEYS, order) == wanted
    assert sample.census.coverage[0][name] == {"met": len(wanted), "of": len(wanted), "without": []}


def test_a_sample_that_is_too_small_counts_what_it_meets():
    sample = plan_of(TANGLED, sample=9)
    for order, name in ((2, "pairs"), (3, "triples")):
        counts = sample.census.coverage[0][name]
        assert counts["of"] > counts["met"] == len(tuples_of(sample, TANGLED_KEYS, order))


def test_a_sample_counts_its_grid_as_enumerating_does():
    whole, sample = plan_of(TANGLED).census, plan_of(TANGLED, sample=5).census
    assert (sample.sampled_from, sample.filtered) == (whole.cases, whole.filtered)
    assert sample.invalid.total() == whole.invalid.total()
    assert not sample.estimated


def test_a_search_finds_the_pairs_that_draws_miss(monkeypatch):
    wanted = tuples_of(plan_of(TANGLED), TANGLED_KEYS, 2)
    monkeypatch.setattr("sweep.cases.sampling.parts.MOST_LISTED", 10)
    monkeypatch.setattr("sweep.cases.sampling.parts._LEAST_DRAWN", 10)
    sample = plan_of(TANGLED, sample=130)
    assert sample.census.estimated
    assert tuples_of(sample, TANGLED_KEYS, 2) == wanted


def test_a_grid_of_ten_to_the_fifteen_gets_every_pair():
    keys = ["batch", "in_channels", "out_channels", "seed"]
    keys += [f"{key}_{axis}" for key in ("kernel", "stride", "padding") for axis in "dhw"]
    config = '[[grid]]\nop = "conv3d"\nsize_d = 10\nsize_h = "range(10, 20)"\nsize_w = "range(10, 20)"\n'
    plan = plan_of(config + "".join(f'{key} = "range(1, 11)"\n' for key in keys), sample=300)
    assert plan.census.sampled_from == 10**15
    rows = [case.flat() for case in plan]
    for one, other in itertools.combinations([*keys, "size_h", "size_w"], 2):
        assert len({(row[one], row[other]) for row in rows}) == 100


def test_a_sample_is_the_same_on_every_machine():
    assert plan_of(TANGLED, sample=200, sample_seed=3).census.digest[:16] == "7097a9cdf4533a2b"


def test_every_grid_gets_its_pairs_before_shares_count():
    wide = 'size = "range(1, 7)"\nkernel = 1\nbatch = "range(1, 7)"\nseed = "range(6)"\n'
    config = f'{GRID}name = "small"\nshare = 0.1\n{wide}{GRID}bias = true\n{wide}'
    small, large = plan_of(config, sample=200).census.coverage
    assert (small["grid"], large["grid"]) == ("small", "grid 2")
    assert small["pairs"]["met"] == small["pairs"]["of"] == 108
    assert small["cases"] < 50 < 150 < large["cases"]


def test_the_plan_says_what_a_sample_covers_and_what_it_leaves_to_chance():
    config = GRID + 'size = [3, 4]\nkernel = [1, 2]\nseed = "range(5000)"'
    plan = plan_of(config, sample=3)
    text = "\n".join(plan_lines("test", plan.census, plan.shard))
    assert "3 cases, sampled from 20,000" in text
    assert "pairs: 3 of 4 (75%)" in text
    assert "Left to chance in the pairs, for their many values: seed." in text


def test_a_filter_that_guards_a_division_is_not_taken_apart():
    config = GRID + 'size = "range(1, 9)"\nkernel = 1\nseed = [0, 2]'
    assert len(lines_of(config, sample=3, where="seed > 0 and size % seed == 0")) == 3


def test_dice_give_each_number_once():
    numbers = list(StableRandom("seed").each_below(100))
    assert numbers != sorted(numbers) == list(range(100))


def test_a_sample_is_repeatable_ordered_and_taken_after_the_filter():
    config = GRID + 'size = "range(1, 200)"\nkernel = 1'
    sample = lines_of(config, sample=10, where="size > 100")
    assert len(sample) == 10
    assert sample == [line for line in lines_of(config, where="size > 100") if line in sample]
    assert set(sample) < set(lines_of(config, sample=20, where="size > 100"))
    assert sample != lines_of(config, sample=10, where="size > 100", sample_seed=1)
    assert lines_of(config, sample=1000) == lines_of(config)


def test_a_huge_grid_is_refused_whole_but_can_be_sampled():
    with pytest.raises(BadInput, match=r"limit is 20,000,000.*--sample"):
        plan_of(HUGE)
    sample = list(plan_of(HUGE, sample=50, where="groups == 2"))
    assert len(set(sample)) == 50
    assert all(case.groups == 2 and case.in_channels % 2 == 0 for case in sample)
    assert sample == list(plan_of(HUGE, sample=50, where="groups == 2"))


def test_a_sample_finds_the_one_case_that_a_filter_leaves_of_a_large_grid(monkeypatch):
    monkeypatch.setattr("sweep.cases.sampling.parts.MOST_LISTED", 100)
    monkeypatch.setattr("sweep.cases.sampling.parts._LEAST_DRAWN", 1)
    config = GRID + 'size = "range(1, 60)"\nkernel = 1\nseed = "range(60)"'
    assert lines_of(config, sample=5, where="100 * size + seed == 709") == ["conv2d size=7 kernel=1 seed=9"]
