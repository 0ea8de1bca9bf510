"""The assertion checks the kernel that the test selected, in forks and where a fork cannot work."""

import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import sweep
from sweep.assertion.kept import KeptRun

pytestmark = pytest.mark.slow

LINES = ["conv2d in_channels=2 size=6 kernel=3 fill=integers"]
_settings = SimpleNamespace(fast=False)
_fast = contextvars.ContextVar("fast", default=False)
TOKEN = ""


def conv2d(x, w, *rest):
    """Its fast path is broken."""
    is_fast = _settings.fast or _fast.get() or not torch.backends.mkldnn.enabled
    return F.conv2d(x, w.flip(-1) if is_fast else w, *rest)


def failure(**keywords):
    with pytest.raises(AssertionError) as raised:
        sweep.assert_correct(**{"conv2d": conv2d, "config": LINES} | keywords)
    return str(raised.value)


@pytest.fixture
def no_fork(monkeypatch):
    """As with a GPU's driver loaded."""
    monkeypatch.setattr("sweep.devices.libraries._GPU_DRIVERS", ("libtorch",))


def test_private_state_is_checked_and_none_of_it_is_stored(workdir, monkeypatch):
    monkeypatch.setattr(_settings, "fast", True)
    monkeypatch.setitem(globals(), "TOKEN", "abc" + "123")
    said = failure()
    assert "with the kernel flipped" in said
    assert "replay    run the test again" in said
    assert not [path for path in Path("results").glob("*/*") if b"abc123" in path.read_bytes()]


def test_so_is_the_state_of_the_calling_thread_with_a_kernel_that_cannot_be_pickled(workdir):
    lock, context = threading.Lock(), contextvars.copy_context()
    context.run(_fast.set, True)
    assert "output wrong" in context.run(failure, conv2d=lambda *given: lock and conv2d(*given))


def test_so_are_pytorchs_switches_which_the_replay_keeps(workdir, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert "/kernel.py,onednn=off," in failure()


def test_a_fork_computes_after_the_test_has_used_pytorchs_threads(workdir):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(2**20).exp().sum()
        lock = threading.Lock()  # only a fork can have it
        sweep.assert_correct(
            conv2d=lambda *given: lock and torch.ones(2**20).exp()[0] / torch.e * conv2d(*given), config=LINES
        )
    finally:
        torch.set_num_threads(threads)


def test_supports_sees_only_the_given_ops_and_each_of_them_must_be_called(workdir):
    lines = [*LINES, "conv1d size=4 kernel=3"]
    sweep.assert_correct(conv2d=conv2d, supports=lambda case: case.kernel[1] == 3, config=lines)
    assert "conv3d was never called" in failure(conv3d=F.conv3d)


def test_a_lost_autograd_history_fails_unless_the_kernel_is_forward_only(workdir):
    def detached(*given):
        return conv2d(*given).detach()

    assert "no autograd history" in failure(conv2d=detached)
    sweep.assert_correct(conv2d=detached, FORWARD_ONLY=True, config=LINES)


def test_without_a_fork_the_tests_own_process_decides(workdir, monkeypatch, no_fork):
    monkeypatch.setattr(_settings, "fast", True)
    before = sys.path[:], torch.backends.cudnn.allow_tf32
    assert f"first     {LINES[0].removesuffix(' fill=integers')}\n" in failure()
    assert (sys.path, torch.backends.cudnn.allow_tf32) == before


def test_without_a_fork_a_registered_op_passes_and_what_cannot_be_sent_is_refused(
    workdir, monkeypatch, no_fork
):
    Path("my_extension.py").write_text(
        "import torch\n"
        "library = torch.library.Library('my_extension', 'DEF')\n"
        "library.define('conv(Tensor x, Tensor w, Tensor? b, int[] s, int[] p, int[] d, int g) -> Tensor')\n"
        "library.impl('conv', torch.conv2d, 'CompositeImplicitAutograd')\n"
    )
    monkeypatch.syspath_prepend(workdir)
    monkeypatch.setitem(globals(), "my_extension", __import__("my_extension"))
    sweep.assert_correct(conv2d=lambda *given: torch.ops.my_extension.conv(*given), config=LINES)
    lock = threading.Lock()
    with pytest.raises(sweep.BadInput, match="cannot be sent to another"):
        sweep.assert_correct(conv2d=lambda *given: lock and conv2d(*given), config=LINES)


_pool = ThreadPoolExecutor(1)


def on_a_thread(*given):
    return _pool.submit(F.conv2d, *given).result()


def test_a_kernel_that_waits_for_a_thread_of_the_tests_is_not_taken_for_a_hang(workdir):
    _pool.submit(int).result()
    try:
        sweep.assert_correct(conv2d=on_a_thread, config=LINES)
    finally:
        _pool.shutdown()


def test_two_assertions_never_share_a_folder():
    assert len({KeptRun.of(sys._getframe(), "the same").path for _ in range(3)}) == 3
