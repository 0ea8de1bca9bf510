import re
from pathlib import Path

import pytest

from sweep.devices.registry import named_back_ends
from tests.support import ROOT, cli, environment, install_entry_point, needs

pytestmark = pytest.mark.slow

NEEDS = {
    "cpu": (),
    "cuda": pytest.mark.cuda,
    "xla,compile=fast": needs("torch_xla"),
    "inductor,compile=fast": needs("setuptools"),
    "iree": needs("iree"),
    "jax": needs("jax"),
    "jax,layout=nhwc": needs("jax"),
    "mnn": needs("MNN"),
    "onnxruntime,backward=decomposed,weights=input": needs("onnxruntime"),
    "onnxruntime": needs("onnxruntime"),
    "opencv": needs("cv2"),
    "openvino": needs("openvino"),
    "torch-mlir": needs("torch_mlir"),
    "torch-mlir,gradients=direct": needs("torch_mlir"),
    "torchax": needs("torchax"),
    "tvm": needs("tvm"),
}


@pytest.mark.parametrize("device", [pytest.param(name, marks=marks) for name, marks in NEEDS.items()])
def test_a_device_conforms(device, workdir):
    done = cli("selftest", "-d", device)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["PASSED"]), done.stdout + done.stderr
    for check in ("stride, padding", "uneven padding", "the transposed op"):
        assert f"ok     {check}" in done.stdout
    for check in ("1d and 3d", "float16"):
        assert f"{'limit' if device == 'mnn' else 'ok':7}{check}" in done.stdout
    assert ("known  groups in the transposed op" in done.stdout) == (device == "torchax")


def test_a_kernel_that_takes_one_kind_of_layer_is_checked_on_that(workdir):
    done = cli("selftest", "-d", "control:winograd_4_float16,control:winograd_4_float16+dropped_tap")
    assert re.findall(r"(\w+) +a plain layer", done.stdout) == ["ok", "FAILS"]
    assert done.stdout.endswith("FAILED: control:winograd_4_float16+dropped_tap\n")


def test_no_device_is_left_out():
    assert {name.partition(",")[0] for name in NEEDS} == set(named_back_ends())


@pytest.fixture
def documented(workdir):
    """Installs the device of the manual's page, with one piece of its text replaced."""
    page = (ROOT / "docs" / "kernels.md").read_text().partition("## A device as a package")[2]
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (point,) = re.findall(r'^(\w+) = "(\w+:\w+)"$', page, re.MULTILINE)
    assert len(source.splitlines()) < 40
    install_entry_point(*point)

    def run(*arguments, old="", new=""):
        assert old in source
        Path(f"{point[1].partition(':')[0]}.py").write_text(source.replace(old, new) if old else source)
        env = environment(PYTHONPATH=f"{ROOT}:{workdir}", PYTHONDONTWRITEBYTECODE="1")
        return cli(*arguments, "-d", point[0], env=env)

    return run


@needs("scipy")
def test_the_manuals_device_conforms(documented):
    done = documented("selftest")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok     a repro script for output" in done.stdout
    assert "limit  gradients" in done.stdout


@needs("scipy")
@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("call.before, call.after", "call.after, call.before", "uneven padding"),
        ("return results", "return [y.astype('f2').astype(y.dtype) for y in results]", "float32 is not"),
        ("return results", "return results[::-1]", "cases that run together"),
        ("for step in call.stride", "for step in call.stride[::-1]", "stride alone"),
        ("    results = []", "    results = [] if __name__ != '__main__' else None", "a repro script"),
        ("    results = []", "    raise NotImplementedError", "it checks something"),
    ],
)
def test_conformance_fails_for_a_badly_wired_device(documented, old, new, check):
    done = documented("selftest", old=old, new=new)
    assert done.returncode == 1
    assert f"FAILS  {check}" in done.stdout


@needs("scipy")
def test_a_runtime_that_writes_to_an_operand_is_wrong(documented):
    new = "calls[0].operands['w'][:] = 0; return results"
    done = documented("case", "conv2d size=4 kernel=2 grads=none", old="return results", new=new)
    assert done.returncode == 1
    assert "changed its operands: weight" in done.stdout


@needs("scipy")
def test_a_runtime_that_always_raises_is_given_up(documented):
    done = documented("run", "dense", old="    results = []", new="    raise OSError('no licence')")
    assert done.returncode == 3
    assert "fix this first: OSError: no licence" in done.stdout


def test_conformance_takes_no_config():
    done = cli("selftest", "dense", "-d", "cpu")
    assert done.returncode == 2
    assert "give only -d" in done.stderr
