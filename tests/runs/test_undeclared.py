"""What goes unchecked is green only if a limit was declared."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import sweep
from tests.stored_runs import invoke
from tests.support import ROOT, cli, environment, install_mine, needs, plan_of, sizes, write_cases

slow = pytest.mark.slow

# The size of a case picks what the kernel does.
KERNEL = """
    class Misspelt(torch.autograd.Function):
        forward = staticmethod(lambda context, x, w: F.conv2d(x, w))
        backwards = staticmethod(lambda context, gradient: (None, None))

    class Declining(Misspelt):
        @staticmethod
        def backward(context, gradient):
            raise NotImplementedError("no backward yet")

    def conv2d(x, w, *rest):
        size = x.shape[-1]
        if size == 4:
            raise NotImplementedError("too small")
        if size == 5:
            return Declining.apply(x, w)
        if size == 6:
            return F.conv2d(x, w).detach()
        if size == 7:
            return Misspelt.apply(x, w)
        if size == 8:
            torch.cdist(x.bfloat16(), x.bfloat16(), 3)
        return F.conv2d(x, w)

    def conv1d_transpose(*given):
        return 1 / 0
"""


@slow
def test_only_an_error_of_the_kernels_own_declares_a_limit(kernel):
    lines = [
        *sizes(4, 5, 6, 7, 8, 9),
        *(f"{op} size=10 kernel=1 fill=integers" for op in ("conv1d", "conv_transpose1d")),
    ]
    done = invoke("run", write_cases(lines), "-d", kernel(KERNEL), "--out", "run")
    assert (done.exit_code, "PASSED" in done.stdout) == (3, False)
    assert "INCOMPLETE: kernel.py left 3 tensors unchecked: conv1d_transpose is never called" in done.stdout
    with pytest.warns(UserWarning, match="incomplete"):
        rows = sweep.load("run")
    causes = rows[rows.tensor == "grad_input"].cause
    assert list(causes) == ["", "", "undeclared", "undeclared", "undeclared", "", "", "undeclared"]
    assert rows[rows.size_w == 6].message.iat[-1].endswith("declare FORWARD_ONLY = True")
    assert invoke("merge", "run", "--out", "merged").exit_code == 3


@slow
def test_a_forward_only_kernel_says_so_once_and_is_fully_checked(kernel):
    device = kernel("""
        FORWARD_ONLY = True
        def conv2d(x, w, *rest):
            return F.conv2d(torch.from_numpy(x.numpy()), w, *rest)
    """)
    done = invoke("run", write_cases(sizes(4, 5)), "-d", device, "--require-checked", 100, "--out", "run")
    verdict = "2 of 2 tensors checked; kernel.py is forward only\n"
    assert (done.exit_code, verdict in done.stdout, "Skipped" in done.stdout) == (0, True, False)
    assert verdict in invoke("diff", "none", "run", "--missing-ok").stdout


@slow
@needs("onnxruntime")
def test_a_runtime_without_gradients_needs_no_option(workdir):
    done = invoke("run", write_cases(sizes(4)), "-d", "onnxruntime", "--require-checked", 100)
    assert "PASSED: 1 of 1 tensor checked; onnxruntime is forward only" in done.stdout


PLUG_IN = """
import os
from sweep import plugin

class Mine(plugin.Runtime):
    compute = print

    def hardware(self):
        raise getattr(plugin, os.environ["TROUBLE"])("no card")
"""


@slow
@pytest.mark.parametrize(("trouble", "code"), [("Absent", 0), ("Unavailable", 3)])
def test_a_default_device_may_be_absent_but_not_broken(workdir, monkeypatch, trouble, code):
    install_mine(PLUG_IN, monkeypatch)
    monkeypatch.setenv("TROUBLE", trouble)
    Path("c.toml").write_text(f'default_devices = ["cpu", "mine"]\ncases = {sizes(4)}')
    done = cli("run", "c.toml", env=environment(PYTHONPATH=f"{ROOT}:{workdir}"))
    assert (done.returncode, "mine is installed but does not start" in done.stdout) == (code, bool(code))


LAYERS = """
conv2d size=8 kernel=3 padding=same  # layers: stem
conv2d size=8 kernel=3 post=relu  # layers: head
conv2d size=8 kernel=3  # layers: head
"""


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        ({"set": "stride=2"}, ["conv2d size=8 kernel=3 padding=same  # layers: stem"]),
        ({"set": "stride=1,2"}, []),
        ({"set": "stride=2", "where": "padding_mode == explicit"}, []),
        ({"set": "grads=input"}, []),
    ],
)
def test_a_layer_that_set_makes_invalid_is_a_problem(options, lost):
    assert list(plan_of(LAYERS, **options).census.made_invalid) == lost


@slow
def test_that_problem_makes_the_run_incomplete(workdir):
    with pytest.raises(
        sweep.IncompleteRun, match=r"--set left no valid case of .*stem`, as padding=same needs"
    ):
        sweep.run(LAYERS.splitlines(), ["cpu"], set={"stride": 2})


@slow
@pytest.mark.filterwarnings("ignore:sweep.capture skipped")
def test_what_a_capture_skipped_makes_its_runs_incomplete(workdir):
    x = torch.ones(1, 1, 4, 4)
    with sweep.capture(save="captured") as cases:
        F.conv2d(x, x), F.conv2d(x.long(), x.long())
    for source in (cases, "captured"):
        with pytest.raises(sweep.IncompleteRun, match="skipped 1 of 2 convolutions"):
            sweep.run(source, ["cpu"])


@slow
@pytest.mark.parametrize("ending", ["ctypes.CDLL(None).exit(0)", "os._exit(0)"])
def test_a_kernel_that_exits_in_the_commands_process_fails_it(kernel, ending):
    done = cli("case", *sizes(5), "-d", kernel(f"import ctypes\ndef conv2d(*_): {ending}"), "--in-process")
    assert (done.returncode, "the kernel ended the command, which exited with code 0" in done.stdout) == (
        1,
        True,
    )
