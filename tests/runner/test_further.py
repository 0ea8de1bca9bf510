"""The calls of a training loop and those under guard, which a few cases of each run get."""

import runpy
import sys
from pathlib import Path

import pytest

import sweep
from sweep.model.calls import ALL_CALLS
from sweep.model.job import DeviceInfo
from sweep.model.line import parse_line
from sweep.runner.further import Slicer
from tests.support import cli, needs_xla, sizes, write_cases

LINE = "conv2d batch=2 in_channels=3 out_channels=5 size=5 kernel=3 padding=1 bias=true fill=integers"
ODD = "conv2d size=5 kernel=3 fill=integers"
RIGHT = """
import ctypes
import numpy as np
kept = {}
def right(x, w, b, *rest):
    return F.conv2d(x.double(), w.double(), None if b is None else b.double(), *rest).to(x.dtype)
"""
STALE = """
def conv2d(x, w, b, *rest):
    if kept.get("address") != w.data_ptr():
        kept.update(address=w.data_ptr(), values=w.detach().clone())
    return right(x, w + (kept["values"] - w).detach(), b, *rest)
"""
NO_BIAS = "def conv2d(x, w, b, *rest): return right(x, w, b if torch.is_grad_enabled() else None, *rest)"
WRITES_PAST = """
def conv2d(x, w, b, *rest):
    y = MAKE
    ctypes.memset(y.data_ptr() + y.nbytes, 0, 1)  # an odd count of floats leaves room for it in the heap
    return y
"""
OWN_OP = """
library = torch.library.Library("mine", "DEF")
library.define("copy(Tensor y) -> Tensor")
def copy(y):
    result = torch.empty(y.shape).copy_(y)
    ctypes.memset(result.data_ptr() + result.nbytes, 0, 1)
    return result
library.impl("copy", copy, "CPU")
FORWARD_ONLY = True
def conv2d(*given): return torch.ops.mine.copy(right(*given))
"""
READS_PAST = """
def conv2d(x, w, b, *rest):
    if x.data_ptr() % ALIGNMENT:
        REFUSE
    ctypes.string_at(x.data_ptr() + x.nbytes, READ)
    return right(x, w, b, *rest)
"""
CRASH, RAISE = "signal.raise_signal(signal.SIGSEGV)", "raise ValueError('not aligned')"


def reading_past(read, alignment=1, refuse="pass"):
    return (
        READS_PAST.replace("READ", str(read)).replace("ALIGNMENT", str(alignment)).replace("REFUSE", refuse)
    )


@pytest.mark.parametrize(
    ("fault", "tensor", "call"),
    [
        ("flipped_weight_kept", "grad_input", "updated_weight"),
        ("converted_bias_kept", "output", "updated_bias"),
        ("unfolded_input_kept", "output", "updated_input"),
        ("output_buffer_reused", "output", "kept"),
        ("workspace_of_the_last_forward", "grad_weight", "kept"),
        ("workspace_cleared_by_backward", "grad_weight", "backward_twice"),
        ("inference_kernel_without_padding", "output", "inference_mode"),
        ("first_layer_bias", "grad_bias", "grads=weight_bias"),
    ],
)
def test_each_fault_of_a_loop_is_named_by_its_call(workdir, fault, tensor, call):
    rows = sweep.run([LINE], [f"planted:{fault}"])
    assert rows[rows.failed][["tensor", "failed_call", "cause"]].values.tolist() == [[tensor, call, call]]


def test_a_gradient_that_is_overwritten_instead_of_added_fails(kernel):
    source = """
def conv2d(x, w, b, *rest):
    w.grad = None
    return right(x, w, b, *rest)
"""
    rows = sweep.run([LINE], [kernel(RIGHT + source)])
    (message,) = rows[rows.failed].message
    assert message.startswith("when it was accumulated into an existing .grad, ")


@pytest.mark.parametrize(
    "source",
    [
        WRITES_PAST.replace("MAKE", "right(x, w, b, *rest)"),
        "FORWARD_ONLY = True"
        + WRITES_PAST.replace(
            "MAKE", "torch.from_numpy(np.empty((1, 1, 3, 3), 'f')).copy_(right(x, w, b, *rest))"
        ),
        OWN_OP,
    ],
    ids=["torch", "numpy", "its own op"],
)
def test_a_write_past_the_output_fails_by_default(kernel, source):
    rows = sweep.run([ODD], [name := kernel(RIGHT + source), f"{name},guard=off"])
    ((device, message),) = rows[rows.failed][["device", "message"]].values
    assert (device, message) == (
        name,
        "under guard, the call wrote outside its own tensors, past the end of output",
    )


@pytest.mark.parametrize(
    ("source", "fails"),
    [
        (reading_past(1), True),
        # The input has 100 bytes, so an aligned load may go on to 128.
        *((reading_past(28, 64, refuse), False) for refuse in (CRASH, RAISE)),
        *((reading_past(29, 64, refuse), True) for refuse in (CRASH, RAISE)),
    ],
)
def test_a_stray_read_fails_and_a_need_for_alignment_does_not(kernel, source, fails):
    rows = sweep.run([ODD], [name := kernel(RIGHT + source), f"{name},guard=on"])
    assert set(rows.cause) == {"an access past the end of input" if fails else ""}
    assert set(rows.status) == {"crash" if fails else "exact"}


@pytest.mark.parametrize(
    ("declared", "status"), [("", "unsupported"), ("CASE_FEATURES = ['misaligned']", "crash")]
)
def test_a_misaligned_operand_may_be_refused_until_it_is_declared(kernel, declared, status):
    device = kernel(RIGHT + reading_past(0, 16, CRASH) + declared)
    rows = sweep.run([ODD, f"{ODD} input_layout=misaligned"], [device])
    assert list(rows.status) == ["exact"] * 3 + [status] * 3


def test_a_compiled_kernel_stays_compiled_under_guard(kernel):
    source = """
def counting(graph, _):
    return lambda *given: kept.update(ran=True) or graph(*given)
compiled = torch.compile(right, backend=counting)
FORWARD_ONLY = True
def conv2d(*given):
    kept.clear()
    return compiled(*given) + (0 if kept else 1)
"""
    rows = sweep.run(sizes(5, 5, 6), [kernel(RIGHT + source)])
    assert not rows.failed.any()
    assert set(rows[rows.tensor == "output"].calls) == {"training guarded"}


def test_a_kernel_that_takes_few_cases_still_gets_them(kernel):
    device = kernel(f"{RIGHT}{STALE}supports = lambda case: case.size == (77, 77)")
    rows = sweep.run(sizes(*range(4, 170)), [device])
    assert set(rows[rows.failed].failed_call) == {"updated_weight"}


def test_a_plan_of_any_length_has_a_few_dozen_and_prefers_small_cases_with_a_bias():
    cases = [parse_line(f"conv2d size={5 + n % 400} kernel=3 bias={n % 2} seed={n}") for n in range(6400)]
    slicer, info = Slicer(len(cases), 0, (), False), DeviceInfo("cpu", "", {}, calls=("training",))
    slices = [(slicer.slice_of(cases[n : n + 64]), cases[n : n + 64]) for n in range(0, len(cases), 64)]
    chosen = [case for one, some in slices for case in some if one.calls_for(case, "cpu", info)]
    assert 30 <= len(chosen) <= 32
    assert all(case.bias and case.elements <= 2**16 for case in chosen)


def test_a_failure_is_fixed_only_by_a_run_that_makes_its_call_again(kernel):
    lines = [f"conv2d size=5 kernel=3 bias=true fill=integers seed={seed}" for seed in range(100)]
    rows = sweep.run(lines, [device := kernel(RIGHT + NO_BIAS)], out="old")
    assert 0 < rows.failed.sum() < 40
    assert sweep.run([f"{line}  {ALL_CALLS}" for line in lines], [device]).failed.sum() == 100
    assert f"FAILED: {rows.failed.sum()} cases" in cli("run", "old", "--failed").stdout
    assert cli("run", write_cases(lines[1:] + lines[:1]), "-d", device, "--out", "new").returncode == 1
    changes = cli("diff", "old", "new", "--format", "csv").stdout
    assert "failure_not_covered" in changes
    assert "\nfixed" not in changes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (STALE, "after the weight was updated in place"),
        (NO_BIAS, "under torch.no_grad()"),
        (WRITES_PAST.replace("MAKE", "right(x, w, b, *rest)"), "a write outside"),
    ],
)
def test_one_finding_says_what_was_done_and_its_script_shows_it(kernel, monkeypatch, source, words):
    device = kernel(RIGHT + source.replace("  # an odd", " if y.numel() % 2 and y.itemsize == 4 else 0 #"))
    sweep.run([f"{ODD} bias=true", f"{ODD} bias=true padding=1"], [device], out="run")
    done = cli("explain", "run", "--budget", 1)
    assert done.stdout.startswith("1 finding")
    assert words in done.stdout
    (script,) = Path("run/repro").glob("*.py")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "argv", [script])
    with pytest.raises(SystemExit, match="BUG"):
        runpy.run_path(str(script))
    kernel(f"{RIGHT}conv2d = right")
    runpy.run_path(str(script))


@pytest.mark.slow
@needs_xla
def test_xla_takes_the_calls_of_a_loop(workdir):
    rows = sweep.run(
        [f"{line}  {ALL_CALLS}" for line in (LINE, "conv1d size=3 kernel=1 fill=integers")],
        ["xla,compile=fast"],
        known="upstream",
    )
    assert set(rows.calls) == {"training"}
    assert not rows.failed.any()
    assert list(rows[rows.known].failed_call) == ["inference_mode"]
