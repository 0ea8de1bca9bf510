from pathlib import Path

import pytest

from sweep import BadInput
from sweep.cases.config import read_source
from tests.support import lines_of, plan_of

GRID = '[[grid]]\nop = "conv2d"\nsize = 8\n'


@pytest.mark.parametrize("text", [GRID + "kernel = 3 # café\n", "# café\n\nconv2d size=8 kernel=3  # why\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_config_reads_however_it_was_saved(workdir, text, encoding, newline):
    Path("saved").write_bytes(text.replace("\n", newline).encode(encoding))
    assert lines_of(read_source("saved").text) == ["conv2d size=8 kernel=3"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GRID + "kernal = [3, 5]", ["grid 1", "kernal = [3, 5]", "did you mean 'kernel'"]),
        ('devcies = ["cpu"]\n' + GRID, ["devcies = ['cpu']", "did you mean 'devices'"]),
        ("jobs = 0\n" + GRID, ["jobs = 0", "from 1 up"]),
        ("atol = nan\n" + GRID, ["atol = nan", "from 0 up"]),
        ("size = 3", ["size = 3", "below a [[grid]]"]),
        (GRID + "kernel = 3\nsample = 5", ["sample = 5", "above the first [[grid]]"]),
        (
            GRID + 'kernel = "stride"\nstride = "kernel + 1"',
            ["cycle", "kernel = 'stride'", "stride = 'kernel + 1'"],
        ),
        (GRID + 'kernel = "kernel"', ["cycle", "kernel -> kernel"]),
        (GRID + "kernel = 9", ["no valid case", "must fit in the padded input"]),
        (GRID + 'kernel = "range(0)"', ["no valid case", "range is empty"]),
        (GRID + "kernel = 3\n" + GRID + "kernel = 9", ["grid 2", "no valid case", "must fit"]),
        (GRID + "kernel = []", ["kernel = []", "empty list"]),
        (GRID + "kernel = 2.5", ["kernel = 2.5", "whole number"]),
        (GRID + "kernel = true", ["kernel = True", "whole number"]),
        (GRID + 'kernel = "size / 2"', ["size=8", "divide with //"]),
        (GRID + 'kernel = "3x3x3"', ["3x3x3", "the op has 2"]),
        (GRID + "kernel = 3\nkernel_d = 3", ["kernel_d = 3", "none of the ops has that axis"]),
        (GRID + 'kernel = "1x2"\nbatch = "kernel"', ["1x2", "name an axis"]),
        (GRID + 'kernel = 3\ndtype = "half"', ["dtype = 'half'", "float16"]),
        (GRID + "kernel_h = 3", ["kernel_w is missing"]),
        (GRID + "kernel = range(3)", ["line 4", "kernel = range(3)", "quotes"]),
        ("[[grid]]\nsize = 3", ["op is missing"]),
        ("conv2d size=8 kernel=3\nconv2d size=8 kernel=9", ["line 2", "kernel=9", "must fit"]),
        ("conv2d batch=999 in_channels=999 size=999 kernel=1", ["batch=999", "268,435,456"]),
        ("conv2d size=1 kernel=1 padding=99999 stride=99999", ["padding=99999", "268,435,456"]),
        ("# nothing", ["no case"]),
    ],
)
def test_a_bad_config_names_the_file_the_place_and_the_cure(text, words):
    with pytest.raises(BadInput) as raised:
        plan_of(text)
    assert [word for word in ["test.toml", *words] if word not in str(raised.value)] == []


def test_a_missing_config_suggests_a_shipped_one(workdir):
    with pytest.raises(BadInput, match="did you mean 'dense'"):
        read_source("dence")


def test_a_folder_does_not_hide_the_shipped_config_of_its_name(workdir):
    Path("dense").mkdir()
    assert "conv_transpose2d" in read_source("dense").text
