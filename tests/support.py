import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import strategies as st

import sweep
from sweep.cases.config import Source, parse_config
from sweep.cases.loading import import_source
from sweep.cases.plan import Plan
from sweep.cases.settings import combine, read_options
from sweep.known.rules import shipped_rules
from sweep.model.case import Case
from sweep.model.keys import RANKS
from sweep.model.line import why_invalid
from tests.warm import PYTHONPATH, ROOT, run_command

SWEEP = [sys.executable, "-m", "sweep"]
FAILING = {"wrong", "wrong_shape", "error", "crash", "timeout"}


def needs(module):
    """`make test` sets SWEEP_REQUIRE_EXTRAS where it installed them all, so that no accident skips a test."""
    absent = not importlib.util.find_spec(module) and not os.environ.get("SWEEP_REQUIRE_EXTRAS")
    return pytest.mark.skipif(absent, reason=f"{module} is not installed")


needs_xla = needs("torch_xla")


def program(*names):
    """The path of the first that is installed. `.ci/run` installs them, and forbids skipping."""
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        (pytest.fail if os.environ.get("SWEEP_REQUIRE_PROGRAMS") else pytest.skip)(
            f"{names[0]} is not installed"
        )
    return found


def environment(**extra):
    return {**os.environ, "PYTHONPATH": PYTHONPATH, **extra}


def cli(*arguments, env=None, **options):
    arguments = list(map(str, arguments))
    if not (env or options):
        return run_command(arguments, environment(), timeout=300)
    command = [*SWEEP, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, env=env or environment(), timeout=300, **options
    )


def start_cli(*arguments):
    return subprocess.Popen(
        [*SWEEP, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment()
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.02)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def plan_of(text, twins=False, **options):
    """Without `twins`, only the cases that the config itself spells out."""
    config = parse_config(Source("test.toml", text))
    return Plan(config, combine(config.options, read_options(options)), has_twins=twins)


def lines_of(text, **options):
    return [case.line for case in plan_of(text, **options)]


def sizes(*values, fill="integers"):
    """A small case for each size, so that a planted fault can pick its case by `x.shape[-1]`."""
    return [f"conv2d size={size} kernel=3 fill={fill}" for size in values]


def run_on_integers(config, devices=None, set=None, **options):
    """For a test of something other than precision, to which twins would add only time."""
    return sweep.run(config, devices, set={"fill": "integers", **(set or {})}, **options)


def write_cases(lines):
    Path("cases.txt").write_text("\n".join(lines))
    return "cases.txt"


def statuses(frame, **columns):
    for name, value in columns.items():
        frame = frame[frame[name] == value]
    return list(frame.status)


@st.composite
def any_cases(draw):
    """Small cases, of which about half are invalid."""
    op = draw(st.sampled_from(list(RANKS)))

    def axes(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * RANKS[op]))

    groups = draw(st.integers(1, 3))
    channels = st.sampled_from([groups, groups, 2 * groups, 2 * groups, 3])
    return Case.of(
        op=op,
        batch=draw(st.sampled_from([1, 2, 3, 0])),
        in_channels=draw(channels),
        out_channels=draw(channels),
        groups=groups,
        size=axes(1, 6),
        kernel=axes(1, 3),
        stride=axes(1, 3) if draw(st.booleans()) else 1,
        dilation=axes(1, 3) if draw(st.booleans()) else 1,
        padding=draw(st.sampled_from([axes(0, 4), axes(0, 4), axes(0, 1), "same", "valid"])),
        output_padding=axes(0, 2) if "transpose" in op and draw(st.booleans()) else 0,
        bias=draw(st.booleans()),
    )


valid_cases = any_cases().filter(lambda case: why_invalid(case) is None)


def imported(content, name="source", **options):
    """The case lines of a file with this content, and the notes on them."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    cases, notes = import_source(name, options)
    return [case.line for case in cases], "\n".join(notes)


def install_entry_point(name, target):
    """A package in the working directory that adds a device."""
    (folder := Path(f"{name}-1.dist-info")).mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(f"[sweep.devices]\n{name} = {target}\n")


def install_mine(source, monkeypatch):
    """Makes the class Mine of `source` the device `mine`, in this process and in those that it starts."""
    install_entry_point("mine", "mine:Mine")
    Path("mine.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{Path.cwd()}")


def rules_for(device):
    return [one for one in shipped_rules() if device in (name.partition(",")[0] for name in one.device)]


def shows_its_bug(rule, rows):
    own = rows[rows.case.isin(rule.examples)]
    return own.message.str.startswith(f"known: {rule};").any()
