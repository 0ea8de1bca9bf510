"""A case that names no fill runs on both kinds of data."""

import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from sweep.cases.loading import make_plan
from sweep.devices.spec import parse_devices
from sweep.runner.chunks import Chunker
from tests.support import environment, lines_of, needs, needs_xla, plan_of

LINE = "conv2d size=5 kernel=3"
TWIN = f"{LINE} fill=model"
GRID = '[[grid]]\nop = "conv2d"\nsize = 5\nkernel = 3\n'


@pytest.mark.parametrize(
    ("config", "options", "lines"),
    [
        (LINE, {}, [LINE, TWIN]),
        (GRID, {}, [LINE, TWIN]),
        (GRID, {"sample": 1}, [LINE, TWIN]),
        (f"{LINE} fill=integers", {}, [LINE]),
        (f"{LINE} fill=ones", {}, [f"{LINE} fill=ones"]),
        (f'{GRID}fill = "integers"', {}, [LINE]),
        (GRID, {"set": "fill=integers"}, [LINE]),
        (LINE, {"set": "fill=integers"}, [LINE]),
        (LINE, {"set": "bias=true"}, [f"{LINE} bias=true", f"{LINE} bias=true fill=model"]),
        (f"{LINE}\n{TWIN}", {}, [LINE, TWIN]),
        (f"{LINE} fill=integers\n{LINE}", {}, [LINE, TWIN]),
        (f'{GRID}fill = "integers"\n{GRID}', {}, [LINE, TWIN]),
        (f'{GRID}{GRID}fill = "model"', {}, [LINE, TWIN]),
        (f'cases = ["{LINE} fill=integers"]\n{GRID}', {}, [LINE, TWIN]),
        (GRID, {"where": "fill == model"}, [TWIN]),
        (LINE, {"where": "fill == model"}, [TWIN]),
        (LINE, {"where": "fill == integers"}, [LINE]),
        (f'{GRID}seed = "1 if fill == model else 0"', {}, [LINE, f"{TWIN} seed=1"]),
        (f"{LINE} dtype=int8 post=add", {}, [f"{LINE} dtype=int8 post=add"]),
    ],
)
def test_a_named_fill_is_obeyed_and_any_other_case_gets_one_twin(config, options, lines):
    assert lines_of(config, twins=True, **options) == lines


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("size,kernel\n5,3\n", [LINE, TWIN]),
        ("size,kernel,fill\n5,3,\n", [LINE, TWIN]),
        ("size,kernel,fill\n5,3,integers\n", [LINE]),
        (f"name,case\nstem,{LINE} fill=integers\n", [LINE]),
    ],
)
def test_so_does_a_table(workdir, text, lines):
    Path("t.csv").write_text(text)
    assert [case.line for case in make_plan("t.csv", {})[2]] == lines


def test_added_lines_and_layers_get_their_twins(workdir):
    Path("also.txt").write_text("conv1d size=4 kernel=1\nconv1d size=5 kernel=1 fill=integers")
    plan = plan_of(f"{LINE}  # layers: stem", twins=True, also=["also.txt"])
    assert [case.fill for case in plan] == ["integers", "model", "integers", "model", "integers"]
    assert {case.line: names for case, names in plan.layers.items()} == {LINE: "stem", TWIN: "stem"}


def test_a_compilers_chunks_keep_each_case_beside_its_twin():
    plan = make_plan("dense", {"sample": 300})[2]
    for chunk in Chunker(600, parse_devices(["xla"])).chunks(plan, range(600)):
        assert [f"{case} fill=model" for case in chunk.cases[::2]] == list(map(str, chunk.cases[1::2]))


@pytest.mark.slow
def test_a_kernel_that_cuts_its_input_to_integers_fails(kernel):
    device = kernel("def conv2d(x, *rest): return F.conv2d(x + (x.trunc() - x).detach(), *rest)")
    rows = sweep.run([LINE], [device])
    assert set(rows[rows.failed].fill) == {"model"}


COUNTERS = {
    "xla": "torch_xla.debug.metrics.metric_data('CompileTime')[0]",
    "inductor": "torch._dynamo.utils.counters['stats']['unique_graphs']",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param("xla", marks=needs_xla), pytest.param("inductor", marks=needs("setuptools"))]
)
def test_a_case_and_its_twin_are_compiled_once_and_each_gets_its_own_results(workdir, name):
    script = f"""if True:
        from sweep.devices.spec import parse_devices
        from sweep.judge.operands import make_job
        from sweep.judge.stages import compute
        from sweep.model.line import parse_line
        device = parse_devices([{name!r}])[0].device()
        device.load(), device.start()
        import numpy, torch{", torch_xla.debug.metrics" * (name == "xla")}
        jobs = [make_job(parse_line(line)) for line in [{LINE!r}, {TWIN!r}, "conv1d size=4 kernel=2"]]
        answers = [(jobs[index], *one) for index, some in device.replies(jobs) for one in some.items()]
        pairs = [(one.values, compute(job.case, job.operands, name)) for job, name, one in answers]
        right = [numpy.allclose(*pair, atol=1e-5) for pair in pairs]
        print(sum(right), len(right), {COUNTERS[name]})
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment())
    assert done.stdout.split() == ["9", "9", "1"], done.stderr
