import http.server
import itertools
import os
import signal
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version
from typer.testing import CliRunner

from sweep.cli.app import app
from sweep.devices.spec import parse_devices
from sweep.model.errors import IncompleteRun
from sweep.runs.bisect import ReleaseResult, requirements_for, search
from sweep.runs.releases import Environment
from tests.support import install_entry_point

OUTPUT, GRADIENT = ("output", "integers"), ("grad_weight", "integers")
OUTCOMES = {
    "g": ReleaseResult(passed=frozenset([OUTPUT, GRADIENT])),
    "b": ReleaseResult({GRADIENT: "wrong"}, frozenset([OUTPUT])),
    "c": ReleaseResult({GRADIENT: "crash (SIGSEGV)"}, frozenset([OUTPUT])),
    "u": ReleaseResult(passed=frozenset([OUTPUT]), why_unchecked="grad_weight is unsupported"),
    "i": ReleaseResult(why_unchecked="it does not install"),
}
PLUG_IN = """\
from sweep.plugin import Runtime

def compute(calls):
    import tiny
    return [tiny.multiply(call.operands["x"], call.operands["w"]) for call in calls]

class Tiny(Runtime):
    packages = {"tiny": "tiny"}
    compute = compute
"""
RIGHT, WRONG = "multiply = lambda x, w: x * w", "multiply = lambda x, w: x * w + 1"
RELEASES = {
    "1.0": (RIGHT, ""),
    "1.1": (RIGHT, "Requires-Dist: absent"),
    "1.1.post1": (RIGHT, ""),
    "1.2rc1": (WRONG, ""),
    "1.2": (WRONG, ""),
    "1.3": (RIGHT, "Requires-Python: >=4"),
    "1.4": ("raise ImportError('no luck')", ""),
    "1.5": ("def multiply(x, w): raise NotImplementedError('not today')", ""),
    "2.0": (RIGHT, ""),
    "3.0": (f"import os; os.kill(int(os.environ['TEST_PID']), {signal.SIGINT:d})", ""),
}


@pytest.mark.parametrize(
    ("device", "package", "more", "pins"),
    [
        ("xla", "torch-xla", [], ["torch==2.6.*"]),
        ("xla", "torch", [], ["torch-xla==2.6.*"]),
        ("xla", "torch-xla", ["Torch==2.7"], ["Torch==2.7"]),
        ("iree", "iree-base-compiler", [], ["iree-base-runtime==2.6.*"]),
        ("iree", "iree-base-runtime", [], ["iree-base-compiler==2.6.*"]),
        ("cpu", "torch", [], []),
    ],
)
def test_a_packages_companion_gets_the_release_under_test(device, package, more, pins):
    wanted = requirements_for(parse_devices([device])[0], package, "2.6.1", more)
    assert [one for one in wanted if "==" in one] == [f"{package}==2.6.1", *pins]


def searched(history):
    lines = []
    found = search([*map(str, range(len(history)))], lambda one: OUTCOMES[history[int(one)]], lines.append)
    return found, lines


def test_the_search_ends_at_the_nearest_good_and_bad_releases_whatever_is_skipped():
    for first_bad, skipped in itertools.product(range(1, 7), itertools.product(".cui", repeat=5)):
        truth = "g" * first_bad + "b" * (7 - first_bad)
        history = "".join(t if s == "." else s for t, s in zip(truth, [".", *skipped, "."], strict=True))
        found, lines = searched(history)
        assert found == range(history.rindex("g"), history.index("b") + 1)
        assert len(lines) == len(set(lines))


def test_the_search_halves():
    assert len(searched("g" * 40 + "b" * 25)[1]) == 2 + 6


def test_another_failure_is_shown_as_such():
    assert searched("gcb")[1][-1] == "1: skipped: it fails in another way: grad_weight crash (SIGSEGV)"


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ("gbg", "--bad 2 passes"),
        ("gbi", "--bad 2 is skipped"),
        ("bgb", "--good 0 fails too"),
        ("cgb", "--good 0 is skipped"),
        ("ugb", "--good 0 is skipped"),
    ],
)
def test_an_end_that_is_not_as_claimed_gives_no_answer(history, message):
    with pytest.raises(IncompleteRun, match=f"{message}.*no release is named"):
        searched(history)


def write_wheel(name, version, files, more=""):
    with zipfile.ZipFile(f"index/{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        for path, text in {
            **files,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{more}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }.items():
            wheel.writestr(path, text)


@pytest.fixture
def bisect(workdir, monkeypatch):
    """Runs the command on a folder of wheels, and checks that it leaves nothing behind."""
    for folder in ("index", "borrowed", "temporary", "site"):
        Path(folder).mkdir()
    for version, (source, more) in RELEASES.items():
        write_wheel("tiny", version, {"tiny.py": source}, more)
    Path("borrowed/numpy").symlink_to(Path(np.__file__).parent)
    write_wheel("numpy", np.__version__, {"borrowed.pth": str(workdir / "borrowed")})
    Path("uv.toml").write_text('no-index = true\nfind-links = ["index"]\ncache-dir = "cache"\n')
    Path("sweep_tiny.py").write_text(PLUG_IN)
    install_entry_point("on_tiny", "sweep_tiny:Tiny")
    monkeypatch.syspath_prepend(workdir)
    # As if the plug-in were installed beside sweep: the environments do not see it by themselves.
    installed = f"import sys\nsys.path += [{str(workdir)!r}] * (sys.prefix == {sys.prefix!r})"
    Path("site/sitecustomize.py").write_text(installed)
    monkeypatch.setenv("PYTHONPATH", str(workdir / "site"))
    monkeypatch.setattr(tempfile, "tempdir", str(workdir / "temporary"))
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_CONFIG_FILE", str(workdir / "uv.toml"))

    def run(good, bad, *more, device="on_tiny", package="tiny"):
        line = "conv1d size=2 kernel=1 grads=none fill=integers"
        options = ["-d", device, f"--package={package}", f"--good={good}", f"--bad={bad}", *more]
        done = CliRunner().invoke(app, ["bisect", line, *options])
        assert not list(Path("temporary").iterdir())
        return done

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)
    sys.modules.pop("sweep_tiny", None)


@pytest.mark.slow
def test_a_regression_is_named(bisect):
    done = bisect("1.0", "1.2")
    assert done.stdout.splitlines() == [
        "tiny: 2 releases between 1.0 and 1.2",
        "1.2: bad: output wrong",
        "1.0: good",
        "1.1.post1: good",
        "Last good: 1.1.post1. First bad: 1.2.",
        "tiny 1.2 broke it.",
    ]
    assert done.exit_code == 0


@pytest.mark.slow
def test_a_fix_behind_skipped_releases_may_be_any_of_them(bisect):
    done = bisect("2.0", "1.2")
    said = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert said["1.3"].startswith("skipped: it does not install")
    assert said["1.4"].startswith("skipped: device on_tiny is not available")
    assert said["1.5"] == "skipped: output is unsupported: not today"
    assert said["Last bad"] == "1.2. First good: 2.0."
    assert said["INCOMPLETE"] == "any of 1.3, 1.4, 1.5 (skipped) and 2.0 may be the first that fixed it"
    assert done.exit_code == 3


@pytest.mark.slow
def test_another_version_than_the_one_asked_for_does_not_count(bisect):
    Path("site/tiny-9.dist-info").mkdir()
    Path("site/tiny-9.dist-info/METADATA").write_text("Name: tiny\nVersion: 9\n")
    done = bisect("1.0", "1.2rc1")
    assert "1.2rc1: skipped: tiny 9 is there in its place" in done.stdout
    assert done.exit_code == 3


@pytest.mark.slow
def test_ctrl_c_removes_the_environment(bisect, monkeypatch):
    monkeypatch.setenv("TEST_PID", str(os.getpid()))
    done = bisect("2.0", "3.0")
    assert (done.exit_code, done.stderr) == (130, "interrupted\n")


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["1.0", "1.2"], {"package": "absent"}, "uv finds no absent==1.0"),
        (["1.0", "1.7"], {}, "uv finds no tiny==1.7"),
        (["1.0", "1.2", "--with", "absent"], {}, "uv finds no absent"),
        (["1.0", "1.2", "--python", "./absent"], {}, "give --python a version"),
        (["1.0", "1.2"], {"package": "--help"}, "give a package's name alone"),
        (["1.0", "1.2", "--with=-rfile"], {}, "give one requirement"),
        (["1.0", "latest"], {}, "give two versions"),
        (["1.0", "1.0.0"], {}, "give two releases"),
        (["1.0", "1.2"], {"device": "cpu,xla"}, "takes one device"),
        (["1.0", "1.2"], {"device": "onnxrutime"}, "did you mean 'onnxruntime'"),
        (["1.0", "1.2"], {"device": f"cpu,python={sys.executable}"}, "replace python= with --python"),
    ],
)
def test_bad_use_gets_one_message_before_any_work(bisect, arguments, keywords, message):
    done = bisect(*arguments, **keywords)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_without_uv_it_says_how_to_get_it(bisect, workdir, monkeypatch):
    monkeypatch.setenv("PATH", str(workdir))
    monkeypatch.setattr(sys, "executable", str(workdir / "python"))
    done = bisect("1.0", "1.2")
    assert done.exit_code == 2
    assert "pip install uv" in done.stderr


def test_an_index_that_fails_is_not_taken_for_one_without_releases(bisect, workdir, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # This handler answers every request with status 501.
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        Path("uv.toml").write_text(f'index-url = "http://127.0.0.1:{server.server_port}"\nno-cache = true\n')
        with pytest.raises(IncompleteRun, match="check its index settings"):
            Environment(workdir / "environment", None).releases_between("tiny", Version("1"), Version("2"))
        server.shutdown()
