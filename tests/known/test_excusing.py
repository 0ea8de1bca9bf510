"""A rule excuses only the bug that it describes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from sweep.known.rules import shipped_rules
from sweep.store.folder import RunFolder
from tests.known.test_rules import rule, write_rules
from tests.stored_runs import copy_of_stored, edit_manifest, invoke
from tests.support import environment, run_on_integers, sizes, write_cases

pytestmark = pytest.mark.slow

# The rule for oneDNN 6035 covers it, and it seldom meets that bug.
SHORTCUT = "conv2d batch={} in_channels=4 out_channels=8 size=8 kernel=1 stride=2 input_layout=channels_last"
MIRROR = """
    class Mirror(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gx: gx.flip(-1))
"""


def test_a_files_own_bug_is_not_excused_because_an_option_hides_it(kernel):
    source = """
    def conv2d(x, w, b, **named):
        x = Mirror.apply(x) if torch.backends.mkldnn.enabled else x
        return F.conv2d(x.double().contiguous(), w.double(), None, **named).float()
    def convolution_backward_(*arguments):
        gx, *rest = torch.ops.aten.convolution_backward(*arguments)
        return gx.flip(-1) if torch.backends.mkldnn.enabled else gx, *rest
    """
    devices = [kernel(MIRROR + source), "cpu,backward=kernel.py:convolution_backward_"]
    rows = run_on_integers([SHORTCUT.format(1)], devices, known="upstream")
    assert list(rows[rows.failed].tensor) == ["grad_input"] * 2
    assert not rows.known.any()


def test_a_cure_is_tried_on_the_rerun_that_convicted(kernel):
    source = """
        def convolution_backward(gy, x, w, *rest):
            gy, x, w = gy.double(), x.double(), w.double()
            gx, _, _ = torch.ops.aten.convolution_backward(gy, x, w, *rest)
            if len(x) == 8 or torch.backends.mkldnn.enabled:
                gy[-1, :, -1] = 0
            return gx.bfloat16(), torch.ops.aten.convolution_backward(gy, x, w, *rest)[1].bfloat16(), None
    """
    line = "conv2d batch={} in_channels=4 out_channels=4 size=16x1 kernel=3x1 dtype=bfloat16 fill=normal"
    rules = write_rules(rule(cured_by="onednn=off"))
    rows = sweep.run([line.format(8), line.format(9)], [kernel(source)], known=rules)
    weights = rows[rows.tensor == "grad_weight"]
    assert weights.message.str.contains("in a rerun on integers").all()
    assert list(zip(weights.failed, weights.known, strict=True)) == [(True, False), (False, True)]


def test_neither_a_fresh_process_nor_a_declined_tensor_is_a_cure(kernel):
    source = """
        calls = []
        def conv2d(x, *rest, **named):
            calls.append(size := x.shape[-1])
            if size == 40 and not torch.backends.mkldnn.enabled:
                raise NotImplementedError
            return F.conv2d(x, *rest, **named) + (size == 40 or calls[-2:] == [4, 5])
    """
    rules = write_rules(rule(cured_by="onednn=off"))
    rows = sweep.run(sizes(*range(4, 70)), [kernel(source)], known=rules, jobs=1)
    assert list(rows[rows.failed].size_w) == [5, 40]


def test_the_swap_changes_nothing_but_the_values_that_pytorch_gets_wrong():
    script = """if True:
        import itertools, torch
        from sweep.known.corrected import _swap_convolutions

        def results():
            found = []
            for rank, transposed, groups, x_last, w_last, dtype in itertools.product(
                (1, 2, 3), (False, True), (1, 2), (0, 1), (0, 1), (torch.float32, torch.float64)
            ):
                torch.manual_seed(0)
                x, w = (
                    torch.randint(-3, 4, (n, *[size] * rank, c)).to(dtype).movedim(-1, 1)
                    for n, size, c in ((2, 5, 4), (4, 3, 4 // groups))
                )
                x, w = x if x_last else x.contiguous(), w if w_last else w.contiguous()
                geometry = [1] * rank, [1] * rank, [1] * rank, transposed, [0] * rank, groups
                y = torch.convolution(x, w, torch.ones(4, dtype=dtype), *geometry)
                gradients = torch.ops.aten.convolution_backward(y, x, w, [4], *geometry, [True] * 3)
                found += [(one.tolist(), one.dtype, one.stride()) for one in (y, *gradients)]
            return found

        before = results()
        _swap_convolutions()
        with torch.profiler.profile() as profile:
            after = results()
        print([n for n, (one, other) in enumerate(zip(before, after)) if one != other])
        print([event.name for event in profile.events() if "mkldnn" in event.name or "slow" in event.name])
        for x in (torch.ones(1, 2, 4, 4), torch.ones(1, 1, 4, 4).double()):
            try:
                torch.conv2d(x, torch.ones(1, 1, 3, 3))
            except RuntimeError:
                print("refused")
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment())
    assert done.stdout.splitlines() == ["[]", "[]", "refused", "refused"], done.stderr


def test_no_longer_fails_is_said_only_when_the_example_passes(kernel):
    device = kernel("def conv2d(x, *rest, **named): return F.conv2d(x, *rest, **named) + (x.shape[-1] == 9)")
    rules = write_rules(
        rule(reason="no example"),
        rule(reason="still there", example=sizes(8, 9)),
        rule(reason="not checked", example="conv1d size=4 kernel=3"),
        rule(reason="gone", example=sizes(8)[0]),
    )
    done = invoke("run", write_cases(sizes(4)), "-d", device, "--known", rules, "--out", "run")
    assert "PASSED: 3 of 3 tensors checked\n" in done.stdout
    assert "as their examples pass:\n  1 case on kernel.py: gone\n\n" in invoke("show", "run").stdout


def test_each_shipped_rule_has_an_example_and_cannot_excuse_a_users_code():
    for one in shipped_rules():
        assert one.examples, one
        assert one.in_library or all("backward=own" in device for device in one.device), one


def test_a_run_goes_on_with_the_shipped_rules_of_an_earlier_release(workdir):
    sweep.run(sizes(4), ["cpu"], known="upstream", out="run")

    def as_released(manifest):
        for one in manifest["known"]["rules"]:
            del one["in_library"], one["examples"], one["cases"]
            one["versions"] = {}
        manifest["known"]["rules"].pop()

    edit_manifest("run", as_released)
    assert invoke("run", "run", "--resume").exit_code == 0


def test_a_shipped_rule_of_the_first_release_does_not_excuse_a_files_own_bugs(workdir):
    def with_a_shipped_rule(manifest):
        (own,), shipped = manifest["known"]["rules"], shipped_rules()[0]
        manifest["known"]["rules"].append(own | {"reason": shipped.reason, "device": list(shipped.device)})

    edit_manifest(run := copy_of_stored(), with_a_shipped_rule)
    assert [one.in_library for one in RunFolder(run).read_manifest().known.rules] == [False, True]


@pytest.mark.parametrize(
    "words",
    [
        r"\x1b[1;31mlaunch\x1b[0m failed at 0x{random.getrandbits(40):X} in \x1b[1mtile\x1b[0m",
        "buffer {random.getrandbits(40):010x} of job_{random.getrandbits(32):08x} is gone",
    ],
)
def test_a_written_rule_matches_its_failures_whatever_their_messages_hold(kernel, words):
    source = f"""
        import random
        def conv2d(x, *rest, **named):
            if x.shape[-1] > 6:
                raise RuntimeError(f"{words}")
            return F.conv2d(x, *rest, **named)
    """
    command = ["run", write_cases(sizes(*range(4, 12))), "-d", kernel(source)]
    assert invoke(*command, "--out", "run").exit_code == 1
    invoke("explain", "run", "--budget", 1)
    (written,) = Path("run/repro").glob("*.toml")
    assert "message = " in written.read_text()
    again = invoke(*command, "--known", written)
    assert (again.exit_code, "known failures in 5 cases" in again.stdout) == (0, True)


def test_explaining_one_device_keeps_the_others_and_each_rule_covers_just_its_failures(kernel):
    source = "def conv2d(x, *rest, **named): return F.conv2d(x, *rest, **named) + (x.shape[-1] in {})"
    scattered = [5, 11, 12, 19, 23, 30, 31, 38]
    devices = f"{kernel(source.format(scattered), 'a.py')},{kernel(source.format([9]), 'b.py')}"
    command = ["run", write_cases(sizes(*range(4, 40))), "-d", devices]
    invoke(*command, "--out", "run")
    invoke("explain", "run", "--limit", 0)

    def files_of(label):
        findings = json.loads(Path("run/findings.json").read_text())
        paths = [
            Path("run", one[key])
            for one in findings
            for key in ("repro", "known_rule")
            if one["device"] == label
        ]
        return {path: path.read_bytes() for path in paths}

    before = files_of("b.py")
    invoke("explain", "run", "-d", "a.py", "--limit", 0)
    assert files_of("b.py") == before != {}
    assert not files_of("a.py").keys() & before.keys()
    rules = [word for path in Path("run/repro").glob("*.toml") for word in ("--known", path)]
    assert "known failures in 9 cases" in invoke(*command, *rules).stdout.splitlines()[1]
