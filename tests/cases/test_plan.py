import pytest

from sweep import BadInput
from tests.support import lines_of, plan_of

GRID = '[[grid]]\nop = "conv2d"\n'
HUGE = GRID + (
    'size_h = "range(1, 200)"\nsize_w = "range(1, 200)"\nkernel = "range(1, min(size, 9) + 1)"\n'
    'in_channels = "range(1, 99)"\nout_channels = "range(1, 99)"\nseed = "range(99999)"\ngroups = [1, 2]\n'
)


def test_a_range_may_depend_on_a_key_written_later():
    assert lines_of(GRID + 'kernel = "range(2, size)"\nsize = [2, 3, 4]') == [
        "conv2d size=3 kernel=2",
        "conv2d size=4 kernel=2",
        "conv2d size=4 kernel=3",
    ]


def test_height_and_width_are_independent():
    lines = lines_of(
        GRID + 'size = 9\nkernel_h = [1, 3]\nkernel_w = ["kernel_h", 2]\npadding = "kernel // 2"'
    )
    assert [line.removeprefix("conv2d size=9 ") for line in lines] == [
        "kernel=1",
        "kernel=1x2 padding=0x1",
        "kernel=3 padding=1",
        "kernel=3x2 padding=1",
    ]


def test_a_range_over_unequal_axes_gives_every_pair():
    cases = plan_of(GRID + 'size = "2x3"\nkernel = "range(1, size + 1)"')
    assert [case.kernel for case in cases] == [(h, w) for h in (1, 2) for w in (1, 2, 3)]


def test_invalid_combinations_are_counted_by_reason():
    census = plan_of(GRID + 'size = 4\nkernel = [3, 4, 5]\ngroups = [1, 2]\nwhere = "kernel != 4"').census
    assert (census.cases, census.filtered) == (1, 1)
    assert census.invalid == {
        "in_channels must be a multiple of groups": 3,
        "the dilated kernel must fit in the padded input": 1,
    }


def test_a_case_comes_once_however_often_it_is_named():
    config = (
        'cases = ["conv2d size=5 kernel=1", "conv2d kernel=1x1 size=5"]\n'
        f'{GRID}size = [5, 6, "6x6", 7]\nkernel = 1\nwhere = "size < 7"\n'
        f'{GRID}size = [6, 7]\nkernel = 1\npadding = [0, "same"]\n'
        f'{GRID}size = 7\nkernel = 1\npadding = "same"\n'
    )
    assert [(case.size[0], case.padding_mode) for case in plan_of(config)] == [
        (5, "explicit"),
        (6, "explicit"),
        (6, "same"),
        (7, "explicit"),
        (7, "same"),
    ]


def test_set_replaces_a_key_in_grids_and_in_listed_cases():
    config = (
        'cases = ["conv2d size=5 kernel=2"]\n'
        f'{GRID}size = 8\nkernel_h = 1\nkernel_w = [2, 3]\npadding = "kernel"'
    )
    assert lines_of(config, set=["kernel=3", "dtype=float16,float32"]) == [
        "conv2d size=5 kernel=3 dtype=float16",
        "conv2d size=5 kernel=3",
        "conv2d size=8 kernel=3 padding=3 dtype=float16",
        "conv2d size=8 kernel=3 padding=3",
    ]
    assert lines_of("conv2d size=5 kernel=2", set=["size_w=range(1, 4)"]) == [
        "conv2d size=5x2 kernel=2",
        "conv2d size=5x3 kernel=2",
    ]


def test_where_adds_to_that_of_the_config():
    config = f'where = "size > 2"\n{GRID}size = "range(1, 9)"\nkernel = 1'
    assert [case.size[0] for case in plan_of(config, where=["size < 5"])] == [3, 4]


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
    monkeypatch.setattr("sweep.cases.plan._ENUMERATED_FOR_SAMPLE", 100)
    monkeypatch.setattr("sweep.cases.sampling._PATIENCE", 10)
    config = GRID + 'size = "range(1, 60)"\nkernel = 1\nseed = "range(60)"'
    assert lines_of(config, sample=5, where="size == 7 and seed == 9") == ["conv2d size=7 kernel=1 seed=9"]


def test_landmarks_span_the_plan():
    landmarks = [case.seed for case in plan_of(GRID + 'size = 1\nkernel = 1\nseed = "range(1000)"').landmarks]
    assert landmarks == list(range(0, 1000, 32))
