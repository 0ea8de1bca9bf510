import json
import textwrap
from pathlib import Path

import pytest

import sweep
from tests.support import (
    ROOT,
    cli,
    environment,
    install_entry_point,
    needs_xla,
    run_on_integers,
    sizes,
    statuses,
    write_cases,
)

pytestmark = [pytest.mark.slow, needs_xla]


def run_tampered(workdir, body, lines):
    """Real torch-xla, under a conv2d that first runs `body`."""
    install_entry_point("tampered", "tampered:Tampered")
    Path("tampered.py").write_text(
        "import os\n"
        "from sweep.devices.pytorch.xla import Xla\n"
        "class Tampered(Xla):\n"
        "    def start(self):\n"
        "        import torch\n"
        "        def conv2d(x, *arguments, **named):\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 12)}\n"
        "            return torch.conv2d(x, *arguments, **named)\n"
        "        torch.nn.functional.conv2d = conv2d\n"
        "        return super().start()\n"
    )
    arguments = ("run", write_cases(lines), "-d", "tampered,platform=cpu,compile=fast", "--out", "run")
    done = cli(*arguments, env=environment(PYTHONPATH=f"{ROOT}:{workdir}"))
    return done, sweep.load("run")


def test_xla_raises_no_false_alarm_and_matches_the_cpu_on_integers(workdir):
    devices = ["cpu", "xla,platform=cpu", "xla,platform=cpu,compile=fast"]
    rows = sweep.run(
        "calibration", devices, sample=12, set={"dtype": "float32", "fill": "integers,normal"}, out="run"
    )
    assert set(statuses(rows, dtype="float32", known=False)) == {"exact", "close"}
    assert not rows[rows.device != "cpu"].failed.any()
    exact = rows[(rows.fill == "integers") & (rows.dtype == "float32")]
    assert set(exact.groupby(["case", "tensor"]).digest.nunique()) == {1}
    _, stock, fast = json.loads(Path("run/manifest.json").read_text())["devices"]
    assert "optimization_level=0" in fast["flags"]["XLA_FLAGS"]
    assert "optimization_level" not in stock["flags"]["XLA_FLAGS"]


def test_a_pack_is_compiled_as_one_graph(workdir):
    body = """
        from torch_xla.debug import metrics
        with open("graphs", "a") as log:
            print(os.getpid(), metrics.metric_data("CompileTime"), file=log)
    """
    done, rows = run_tampered(workdir, body, sizes(*range(4, 12)))
    assert (done.returncode, statuses(rows)) == (0, ["exact"] * 24)
    seen_by_each_case = Path("graphs").read_text().splitlines()
    # The further calls of one case come after them.
    assert seen_by_each_case[:9].count(seen_by_each_case[0]) == 8


def test_a_case_that_falls_back_to_the_cpu_is_not_checked(workdir):
    body = """
        if x.shape[-1] == 5:
            x = x + 0 * torch.histc(x.detach()).sum()
    """
    done, rows = run_tampered(workdir, body, sizes(4, 5, 6))
    assert statuses(rows) == ["exact"] * 3 + ["unsupported"] * 3 + ["exact"] * 3
    assert "3 tensors unsupported: torch-xla handed aten::histc back" in done.stdout


def test_a_file_on_xla_tensors_is_watched_for_fallbacks_too(kernel):
    source = """
        os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")
        import torch_xla
        DEVICE = "xla"
        def conv2d(x, *arguments, **named):
            extra = 0 * torch.histc(x.detach()).sum() if x.shape[-1] == 5 else 0
            return F.conv2d(x, *arguments, **named) + extra
    """
    lines = [*sizes(4, 5), "conv2d size=6 kernel=3 input_layout=strided"]
    with pytest.raises(sweep.IncompleteRun, match="histc"):
        run_on_integers(lines, [kernel(source)], jobs=1, out="run")
    with pytest.warns(UserWarning, match="incomplete"):
        rows = sweep.load("run")
    assert statuses(rows) == ["exact"] * 3 + ["unsupported"] * 3 + ["exact"] * 3


def test_a_pack_is_split_down_to_the_guilty_cases(workdir):
    body = """
        if x.shape[-1] == 6:
            os.abort()
        if x.shape[-1] == 9:
            x = x.clone()
            x.register_hook(lambda gradient: 1 / 0)
    """
    done, rows = run_tampered(workdir, body, sizes(*range(4, 12)))
    assert done.returncode == 1
    assert statuses(rows, size_h=6) == ["crash"] * 3
    assert statuses(rows, size_h=9) == ["exact", "error", "error"]
    assert set(rows[~rows.size_h.isin([6, 9])].status) == {"exact"}


def test_a_crash_that_needs_the_whole_pack_is_not_lost(workdir):
    body = """
        conv2d.calls = getattr(conv2d, "calls", 0) + 1
        if conv2d.calls == 8 and not os.path.exists("crashed"):
            open("crashed", "w").close()
            os.abort()
    """
    done, rows = run_tampered(workdir, body, sizes(*range(4, 12)))
    assert done.returncode == 1
    (message,) = rows[rows.failed].message
    assert "pass in two halves" in message


def test_a_tpu_that_is_not_there_is_no_reason_to_use_the_cpu(workdir):
    from sweep.devices.pytorch.xla import _has_tpu

    done = cli("case", *sizes(4), "-d", "xla,platform=tpu")
    assert ("has no TPU" in done.stderr and done.returncode == 3) != _has_tpu()
