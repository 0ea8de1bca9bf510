import random

import pandas as pd
import pytest

from sweep.devices.spec import parse_devices
from sweep.model.shard import Shard
from sweep.runner import chunks as chunking
from sweep.runner.chunks import Chunker
from sweep.triage.history import RunningOrder
from tests.support import ROOT, needs_xla, plan_of, run_on_integers

pytestmark = pytest.mark.slow

DENSE = (ROOT / "configs" / "dense.toml").read_text()
ONE_BLOCK = "in_channels == 3 and out_channels == 6 and groups == 1"


def chunks_of(cases, device):
    return list(Chunker(len(cases), parse_devices([device])).chunks(cases, range(len(cases))))


def operands(chunks):
    return sum(len({kind for case in chunk.cases for kind in case.operand_kinds}) for chunk in chunks)


def test_a_shuffled_list_packs_as_well_as_its_grid_and_keeps_its_numbers():
    grid = list(plan_of(DENSE, where=ONE_BLOCK))
    shuffled = random.Random(0).sample(grid, len(grid))
    chunks = chunks_of(shuffled, "xla")
    assert operands(chunks) <= 1.05 * operands(chunks_of(grid, "xla"))
    assert operands(chunks) < 0.25 * operands(chunks_of(shuffled, "cpu"))
    placed = [pair for chunk in chunks for pair in zip(chunk.numbers, chunk.cases, strict=True)]
    assert sorted(placed, key=lambda pair: pair[0]) == list(enumerate(shuffled))


def test_a_shard_shares_outputs_across_its_channel_counts():
    cases = list(plan_of(DENSE, where="'transpose' in op", shard="3/10"))
    chunks = chunks_of(cases, "xla")
    assert sorted(number for chunk in chunks for number in chunk.numbers) == list(range(len(cases)))
    assert operands(chunks) < 0.35 * len(cases)


def test_cases_that_share_little_keep_their_order_in_small_packs():
    cases = list(plan_of('[[grid]]\nop = "conv2d"\nsize = 5\nkernel = 3\nseed = "range(5000, 0, -1)"'))
    chunks = chunks_of(cases, "xla")
    assert [case for chunk in chunks for case in chunk.cases] == cases
    assert 100 < max(len(chunk.cases) for chunk in chunks) < 150


@needs_xla
def test_packed_and_single_runs_give_the_same_rows_in_the_order_of_the_plan(workdir, monkeypatch):
    where = f"{ONE_BLOCK} and size == 12 and kernel == 2 and dilation == 1 and stride < 3 and padding < 4"
    lines = [f"{case} seed={seed}" for case in plan_of(DENSE, where=where) for seed in (1, 2, 3, 4)]
    random.Random(0).shuffle(lines)
    devices = ["cpu", "xla,platform=cpu,compile=fast"]
    monkeypatch.setattr(chunking, "WINDOW", 30)  # so that there are two
    packed = run_on_integers(lines, devices, out="packed")
    assert list(packed.case.unique()) == lines
    monkeypatch.undo()
    monkeypatch.chdir(workdir)
    monkeypatch.setattr("sweep.devices.pytorch.xla.Xla.pack_size_with", lambda options: 1)
    pd.testing.assert_frame_equal(run_on_integers(lines, devices, out="single"), packed)


def test_explain_knows_the_order_in_which_each_part_of_a_merged_run_met_its_cases(monkeypatch):
    monkeypatch.setattr(chunking, "WINDOW", 200)
    grid = list(plan_of(DENSE, where=ONE_BLOCK))[:600]
    cases = random.Random(0).sample(grid, len(grid))
    lines, devices = dict(enumerate(case.line for case in cases)), parse_devices(["cpu", "xla", "cuda"])
    runs = [("a", "cpu", 1, 1), *((f"b{n}", label, n, 2) for n in (1, 2) for label in ("xla", "cuda"))]
    manifest = {
        "plan": {"cases": 600},
        "shard": {"index": 1, "of": 1},
        "merged_from": [dict(zip(("run", "device", "shard", "of"), run, strict=True)) for run in runs],
    }
    assert RunningOrder(manifest, devices, "cpu").before(30, lines) == cases[:30]

    numbers = list(Shard(2, 2).numbers(600))
    chunks = Chunker(300, devices[1:]).chunks([cases[number] for number in numbers], numbers)
    ran = [number for chunk in chunks for number in chunk.numbers]
    assert ran != numbers
    assert RunningOrder(manifest, devices, "cuda").before(ran[210], lines) == [cases[n] for n in ran[:210]]
