from tests.support import lines_of, plan_of

GRID = '[[grid]]\nop = "conv2d"\n'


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


def test_spot_checks_span_the_plan():
    spot_checks = [
        case.seed for case in plan_of(GRID + 'size = 1\nkernel = 1\nseed = "range(1000)"').spot_checks
    ]
    assert spot_checks == list(range(0, 1000, 32))
