"""CUDA's way with a pack. Without a GPU it runs on the CPU, where the copies are made all the same."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sweep
from sweep.devices.pytorch import eager
from sweep.devices.pytorch.eager_pack import run_pack
from sweep.devices.pytorch.gpu import gpu_of_lane
from sweep.judge.operands import make_job
from sweep.model.job import Job
from sweep.model.line import parse_line
from tests.support import (
    ROOT,
    cli,
    environment,
    install_entry_point,
    sizes,
    statuses,
    write_cases,
)

pytestmark = pytest.mark.slow

LINES = [
    "conv2d size=5 kernel=3 bias=true dtype=float16",
    "conv1d in_channels=3 size=7 kernel=2 dtype=float64 input_layout=strided",
    "conv_transpose2d batch=2 in_channels=2 out_channels=3 size=3 kernel=2 input_layout=channels_last",
    "conv2d batch=0 size=4 kernel=2 bias=true dtype=bfloat16",
    "conv3d size=3 kernel=3 grad_layout=expanded weight_layout=permuted grads=weight",
    "conv2d batch=2 size=4 kernel=2 fill=nonfinite grads=none",
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def jobs():
    made = [make_job(parse_line(line)) for line in LINES]
    return {n: Job(job.case, {r: a.copy() for r, a in job.operands.items()}) for n, job in enumerate(made)}


@pytest.mark.parametrize("device", DEVICES)
def test_a_pack_gives_what_its_jobs_give_alone(device):
    packed = list(run_pack(jobs(), torch.device(device)))
    alone = [(n, some) for n, job in jobs().items() for some in eager.run_job(job, torch.device(device))]
    assert [(n, list(some)) for n, some in packed] == [(n, list(some)) for n, some in alone]
    for (_, ours), (_, theirs) in zip(packed, alone, strict=True):
        for name in ours:
            np.testing.assert_equal(vars(ours[name]), vars(theirs[name]))


@pytest.mark.parametrize("device", DEVICES)
def test_a_pack_is_copied_once_each_way(device):
    class Counting(TorchDispatchMode):
        copies = 0

        def __torch_dispatch__(self, op, types, arguments=(), named=None):
            assert op is not torch.ops.aten._local_scalar_dense.default
            self.copies += op is torch.ops.aten._to_copy.default and "device" in named
            return op(*arguments, **named or {})

    with Counting() as counting:
        assert len(list(run_pack(jobs(), torch.device(device)))) == 2 * len(LINES) - 1
    assert counting.copies == 2


def test_lanes_take_turns_on_the_gpus_that_are_alike():
    assert [gpu_of_lane(["H100", "T400", "H100", "H100"], lane) for lane in range(5)] == [0, 2, 3, 0, 2]


def run_in_turn(workdir, body, *options):
    """On a device that packs as `cuda` does, with a conv2d that first runs `body`."""
    install_entry_point("packing", "packing:Packing")
    Path("packing.py").write_text(
        "import os\n"
        "from sweep.devices.pytorch.cuda import Cuda\n"
        "from sweep.devices.pytorch.gpu import is_usable_after\n"
        "class Packing(Cuda):\n"
        "    def survives(self, error):\n"
        "        return is_usable_after(error, 'cpu')\n"
        "    def start(self):\n"
        "        import torch\n"
        "        def once(name):\n"
        "            return not os.path.exists(name) and not open(name, 'w').close()\n"
        "        def conv2d(x, *arguments, **named):\n"
        "            size = x.shape[-1]\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 12)}\n"
        "            return torch.conv2d(x, *arguments, **named)\n"
        "        torch.nn.functional.conv2d = conv2d\n"
        "        return self.open('cpu')\n"
    )
    arguments = (
        "run",
        write_cases(sizes(*range(4, 132))),
        "-d",
        "packing,profile=off",
        "--out",
        "run",
        *options,
    )
    cli(*arguments, env=environment(PYTHONPATH=f"{ROOT}:{workdir}"))
    return sweep.load("run")


def test_a_fault_in_a_pack_costs_only_its_case_and_a_rare_one_is_not_lost(workdir):
    body = """
        if size == 6:
            os.abort()
        if size == 9:
            x.data[0, 0, 0, 0] += 1
        if size == 14 and once("strayed"):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if size == 18 and once("full"):
            raise torch.OutOfMemoryError("CUDA out of memory")
        if size == 22 and once("hung"):
            __import__("time").sleep(999)
    """
    rows = run_in_turn(workdir, body, "--jobs", 1, "--timeout", 2)
    assert statuses(rows, size_h=6) == ["crash"] * 3
    assert rows[rows.size_h == 9].message.str.contains("changed its operands: input").all()
    rare = rows[rows.failed & ~rows.size_h.isin([6, 9])].drop_duplicates("case")
    assert list(zip(rare.size_h, rare.status, strict=True)) == [(13, "error"), (20, "timeout")]
    assert "the cases from here to `conv2d size=15 kernel=3` pass one by one" in rare.message.iloc[0]


def test_neither_a_known_failure_nor_a_fresh_worker_hides_a_rare_fault_in_a_pack(workdir):
    body = """
        if size == 6 and once("hung"):
            __import__("time").sleep(999)
        if size == 13 and once("strayed"):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if size == 15:
            raise RuntimeError("a limit")
    """
    rule = '[[known]]\nreason = "limit"\ndevice = "packing"\nwhere = "size == 15"\nstatuses = "error"'
    Path("known.toml").write_text(rule)
    rows = run_in_turn(workdir, body, "--jobs", 1, "--timeout", 2, "--known", "known.toml")
    assert set(rows[rows.known].size_h) == {15}
    rare = rows[rows.failed].drop_duplicates("case")
    assert list(zip(rare.size_h, rare.status, strict=True)) == [(5, "timeout"), (12, "error")]


def test_a_stray_write_convicts_its_writer_and_a_harmless_error_keeps_its_worker(workdir):
    body = """
        print(os.getpid(), size, file=open("calls", "a"))
        if size == 41 and hasattr(conv2d, "earlier"):
            conv2d.earlier.data[0, 0, 0, 0] += 1
        conv2d.earlier = x
        if size in range(60, 80, 2):
            raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")
    """
    rows = run_in_turn(workdir, body, "--jobs", 1)
    assert set(rows[rows.status == "error"].size_h) == set(range(60, 80, 2))
    wrong = rows[rows.status == "wrong"]
    assert set(zip(wrong.size_h, wrong.cause, strict=True)) == {(41, "stray_write")}
    assert "to those of `conv2d size=40 kernel=3`" in wrong.message.iloc[0]
    calls = [line.split() for line in Path("calls").read_text().splitlines()]
    assert len({worker for worker, size in calls if int(size) >= 60}) == 1
