import random
from pathlib import Path

import pandas as pd
import pytest

from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.model.line import parse_line
from sweep.runner import chunks as chunking
from sweep.runner.chunks import Chunker
from sweep.store.folder import RunFolder
from sweep.store.results import open_run
from sweep.triage.history import History
from tests.stored_runs import invoke
from tests.support import ROOT, needs_xla, plan_of, run_on_integers

pytestmark = pytest.mark.slow

DENSE = (ROOT / "configs" / "dense.toml").read_text()
ONE_BLOCK = "in_channels == 3 and out_channels == 6 and groups == 1"
SHAPES = [(size, kernel) for size in range(5, 13) for kernel in range(1, 5)]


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
    single = run_on_integers(lines, devices, out="single")
    pd.testing.assert_frame_equal(single.drop(columns="calls"), packed.drop(columns="calls"))


def test_a_merged_run_tells_the_order_in_which_each_device_met_its_cases(kernel, monkeypatch, plain_calls):
    device = kernel("""
        def conv2d(x, w, *rest, **named):
            print(x.shape[-1], w.shape[-1], file=open("met" + os.environ["PART"], "a"))
            return F.conv2d(x, w, *rest, **named)
    """)
    # The chunker then sorts the cases as for a compiler.
    monkeypatch.setattr(DeviceSpec, "graph_size", 8)
    lines = [f"conv2d size={n} kernel={k} in_channels={c} grads=none" for c in (1, 2) for n, k in SHAPES]
    random.Random(0).shuffle(lines)
    for part in "12":
        monkeypatch.setenv("PART", part)
        run_on_integers(lines, [device], out=part, shard=f"{part}/2", jobs=1, progress=False)
    invoke("merge", "1", "2", "--out", "all")
    with open_run(RunFolder(Path("all"))) as run:
        history = History.read(run, device, with_known=False)
    told = max(
        ([*history.before(place), history.case_at(place)] for place in range(len(lines) // 2)), key=len
    )
    assert [case.line for case in told] != [parse_line(line).line for line in lines[: len(told)]]
    assert [f"{case.size[0]} {case.kernel[0]}" for case in told] == Path("met1").read_text().splitlines()
