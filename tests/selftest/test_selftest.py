import re

import pytest

import sweep
from sweep.selftest.controls import CONTROLS
from sweep.selftest.faults import CATALOGUE
from tests.support import cli, sizes, statuses, write_cases

pytestmark = pytest.mark.slow


def section(text, heading):
    return re.search(f"{heading}.*\n((?:  .*\n)+)", text)[1]


def caught_in(text):
    rows = (line.split() for line in section(text, "Caught, with").splitlines())
    return {row[1].partition(",")[0]: row[2] for row in rows}


def test_quick_catches_the_whole_catalogue_and_each_fault_by_its_own_symptom():
    done = cli("selftest")
    assert done.returncode == 0
    caught = caught_in(done.stdout)
    assert len(caught) >= 30
    assert {name for name, one in CATALOGUE.items() if not one.feature} == set(caught)
    assert "To try them: sweep selftest deployed" in done.stdout
    assert done.stdout.splitlines()[1].endswith(f"wrongly failed 0 of {len(CONTROLS)} correct kernels")
    assert re.search("winograd_9 +passes with --known winograd", done.stdout)
    # A slip in a fault's own code would pass for a catch.
    assert {name for name in caught if caught[name] == "error"} == {
        name for name in caught if "raises" in name
    }


def test_deployed_catches_the_faults_of_its_features():
    done = cli("selftest", "deployed", "--sample", 250)
    assert done.returncode == 0, done.stdout
    caught = caught_in(done.stdout)
    faults = [name for name, one in CATALOGUE.items() if one.feature]
    assert caught == dict.fromkeys(faults, "wrong") | {"gelu_by_tanh": "imprecise"}


def test_an_all_ones_sweep_is_shown_its_blind_spots(workdir):
    done = cli("selftest", write_cases(["conv2d size=6 kernel=3 stride=2 batch=2 bias=true fill=ones"]))
    assert done.returncode == 1
    assert "bias_gradient_mean" in section(done.stdout, "Caught, with")
    missed = section(done.stdout, "Missed")
    assert re.search("flipped_kernel: .*\n +The data of 1 case hides it", missed)
    assert re.search("swapped_strides: .*\n +No case has it: .*stride_h != stride_w", missed)


def test_the_users_tolerance_counts(workdir):
    done = cli("selftest", write_cases(sizes(6)), "--atol", 0.01)
    assert "winograd_9: conv2d" in section(done.stdout, "Wrongly failed")
    assert re.search("your tolerance fails [1-9]", done.stdout)
    done = cli("selftest", write_cases(sizes(6)), "--atol", 1000)
    assert "flipped_kernel" in section(done.stdout, "Missed")


def test_a_planted_fault_is_a_device(workdir):
    rows = sweep.run(sizes(5), ["planted:none", "planted:flipped_kernel"])
    assert statuses(rows, tensor="output") == ["exact", "wrong"]
    assert "did you mean 'flipped_kernel'" in cli("case", *sizes(5), "-d", "planted:fliped_kernel").stderr
