import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.model.errors import BadInput
from sweep.model.shard import Shard
from tests.stored_runs import invoke
from tests.support import lines_of, plan_of, sizes

GRID = '[[grid]]\nop = "conv2d"\nsize = "range(3, 33)"\nkernel = [1, 3]\nbatch = "range(1, 11)"'


@given(st.integers(1, 40), st.integers(0, 5000))
def test_shards_are_even_and_hold_every_case_once_in_long_stretches(count, more):
    total = count + more
    shards = [list(Shard(index, count).numbers(total)) for index in range(1, count + 1)]
    assert sorted(number for shard in shards for number in shard) == list(range(total))
    assert [len(shard) for shard in shards] == [Shard(n, count).size(total) for n in range(1, count + 1)]
    assert len(shards[0]) - len(shards[-1]) in (0, 1)
    for shard in shards:
        assert sum(b != a + 1 for a, b in itertools.pairwise(shard)) <= len(shard) // 128


@pytest.mark.parametrize("sample", [None, 300])
def test_a_shard_takes_its_places_of_the_whole_plan(sample):
    whole = lines_of(GRID, sample=sample)
    assert lines_of(GRID, sample=sample, shard="2/2") == [whole[n] for n in Shard(2, 2).numbers(len(whole))]


@pytest.mark.parametrize(
    ("shard", "message"), [("0/2", "from 1 to N"), ("3/2", "from 1"), ("2", "I/N"), ("1/601", "at most 600")]
)
def test_a_shard_that_cannot_be_is_refused(shard, message):
    with pytest.raises(BadInput, match=message):
        plan_of(GRID, shard=shard)


def test_also_adds_cases_after_the_sample_and_none_twice(workdir):
    sampled = lines_of(GRID, sample=5)
    Path("more.txt").write_text("\n".join(["# two", sampled[0], *sizes(99, 99)]))
    Path("none.txt").touch()
    assert lines_of(GRID, sample=5, where="size < 99", also=["more.txt", "none.txt"]) == [
        *sampled,
        "conv2d size=99 kernel=3",
    ]
    Path("sub").mkdir()
    Path("sub/grid.toml").write_text(f'also = "../more.txt"\n{GRID}')
    first = invoke("plan", "sub/grid.toml", "--shard", "1/2", "--set=fill=integers").stdout.splitlines()[0]
    assert first == "sub/grid.toml: 600 cases, and 1 added; shard 1/2 has 301 of them"
    with pytest.raises(BadInput, match="no valid case is left"):
        plan_of(GRID, where="size == 99", also="more.txt")
