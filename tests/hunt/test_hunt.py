import json
import signal
from collections import Counter
from pathlib import Path

import pytest

import sweep
from sweep.cases.expression import Expression
from sweep.devices import host
from sweep.devices.base import Unavailable
from sweep.devices.isa import cap_instructions
from sweep.hunt.steering import Sign, Steering
from sweep.model.keys import DEFAULTS, FEATURES, RANKS
from sweep.model.line import parse_line
from tests.support import cli, run_on_integers, start_cli, wait_until


def hunted(steering, kernel_of, rounds=25):
    cases = []
    for _ in range(rounds):
        for case in steering.next_cases(64):
            steering.learn(case, [Sign("cpu", "output", kernel_of(case), passed=True, supported=True)])
            cases.append(case)
    return cases


def test_it_draws_each_case_once_from_the_whole_language():
    cases = hunted(Steering("1"), lambda case: None)
    assert len(set(cases)) == len(cases)
    assert all(parse_line(case.line) == case for case in cases)
    assert {case.op for case in cases} == set(RANKS)
    assert {name for case in cases for name in case.features} == FEATURES - {"sampled"}
    stated = Counter(word.partition("=")[0] for case in cases for word in case.line.split()[1:])
    assert stated.keys() == DEFAULTS.keys() - {"op", "seed"}


def test_it_steers_toward_a_rare_kernel_and_away_from_a_held_bug():
    def is_rare(case):
        return case.batch >= 15 and case.bias

    plain = hunted(Steering("1"), lambda case: None)
    steered = hunted(Steering("1"), is_rare)
    assert sum(map(is_rare, steered)) > 2 * sum(map(is_rare, plain))
    (steering := Steering("1")).avoided["bias"] = Expression("bias", "a held bug")
    assert (
        0 < 10 * sum(case.bias for case in hunted(steering, lambda case: None)) < sum(c.bias for c in plain)
    )


@pytest.mark.slow
def test_a_hunt_is_stopped_resumed_and_ends_with_its_bug_explained(kernel):
    device = kernel("FORWARD_ONLY = True\ndef conv2d(x, *rest): return F.conv2d(x, *rest) + (len(x) == 2)")
    hunt = start_cli("hunt", "-d", device, "--seed", "1", "--out", "hunt")
    manifest = Path("hunt/manifest.json")
    wait_until(lambda: manifest.exists() and json.loads(manifest.read_text()).get("hunt", {}).get("finds"))
    hunt.send_signal(signal.SIGINT)
    _, errors = hunt.communicate(timeout=60)
    assert hunt.returncode == 130
    assert "new on kernel.py: conv2d batch=2" in errors
    assert "sweep hunt hunt --resume" in errors
    assert "sweep hunt hunt --resume" in cli("run", "hunt", "--resume").stderr
    with pytest.warns(UserWarning, match="incomplete"):
        before = sweep.load("hunt")

    minutes = (json.loads(manifest.read_text())["hunt"]["seconds"] + 1) / 60
    done = cli("hunt", "hunt", "--resume", "--minutes", minutes)
    assert done.returncode == 1, done.stderr
    rows = sweep.load("hunt")
    assert len(rows) > len(before)
    assert list(rows.case[: len(before)]) == list(before.case)
    assert not rows.duplicated(["case", "tensor"]).any()
    assert json.loads(Path("hunt/findings.json").read_text())[0]["repro_fails"]
    assert cli("hunt", "hunt", "--resume").returncode == 2


@pytest.mark.slow
@pytest.mark.skipif(not host.has_instructions("AVX2"), reason="this processor lacks AVX2")
def test_isa_lowers_the_kernels_that_the_profile_names(workdir):
    line = "conv2d batch=2 in_channels=16 out_channels=16 size=9 kernel=3"
    rows = run_on_integers([line], ["cpu,isa=avx2,profile=on"])
    assert list(rows.kernel) == ["Mkldnn: jit:avx2"] * 3
    assert "(AVX2)" in Path(rows.attrs["path"], "manifest.json").read_text()


def test_an_instruction_set_that_the_processor_lacks_is_an_absent_device(monkeypatch):
    monkeypatch.setattr(host, "_cpuinfo", lambda field: "sse4_1 avx avx2")
    with pytest.raises(Unavailable, match="lacks avx512"):
        cap_instructions("torch", {"isa": "avx512"})
