import json
from pathlib import Path

import pytest

import sweep
from sweep.cases.config import Source
from sweep.devices.spec import parse_devices
from sweep.known.matching import Matcher
from sweep.known.rules import parse_rules
from sweep.model.job import DeviceInfo
from sweep.model.line import parse_line
from sweep.model.versions import satisfies
from tests.support import cli, sizes, statuses, write_cases

pytestmark = pytest.mark.slow

WRONG_FROM_5 = "def conv2d(x, *rest, **named): return F.conv2d(x, *rest, **named) + (x.shape[-1] >= 5)"


def rule(**keys):
    keys = {"reason": "a bug", "device": "kernel.py", "where": "true", **keys}
    lines = (f"{key} = {value if key == 'versions' else json.dumps(value)}" for key, value in keys.items())
    return "\n".join(["[[known]]", *lines, ""])


def write_rules(*rules):
    Path("known.toml").write_text("".join(rules))
    return "known.toml"


def test_a_known_failure_stays_in_the_results_and_a_stale_rule_is_named(kernel):
    rules = write_rules(
        rule(where="size >= 5", link="https://bugs.example/1"),
        rule(reason="old", where="size == 4", example=sizes(4)[0]),
        rule(reason="typo", device="cpuu"),
    )
    done = cli(
        "run", write_cases(sizes(4, 5, 6)), "-d", kernel(WRONG_FROM_5), "--known", rules, "--out", "run"
    )
    assert done.returncode == 0
    assert "the rule 'typo'" in done.stderr
    shown = cli("show", "run").stdout
    assert "Known failures:\n  2 cases on kernel.py: a bug (https://bugs.example/1)\n" in shown
    assert "as their examples pass:\n  1 case on kernel.py: old\n" in shown
    rows = sweep.load("run")
    assert statuses(rows, known=True) == ["wrong"] * 2
    assert not rows.failed.any()


def test_a_rule_excuses_only_what_it_describes(kernel):
    rules = write_rules(
        rule(where="size == 5", tensors="output", statuses="wrong", message="elements wrong"),
        rule(where="size == 6", tensors="grad_input"),
        rule(where="size == 7", statuses=["crash", "error"]),
        rule(where="size == 8", message="something else"),
        rule(where="size == 9", device="cpu"),
        rule(where="size == 10", versions='{ torch = "<2" }'),
        rule(where="size == 11", platform="cuda"),
    )
    rows = sweep.run(sizes(*range(5, 13)), [kernel(WRONG_FROM_5)], known=rules)
    assert list(rows[rows.known].size_w) == [5]
    assert list(rows[rows.failed].size_w) == list(range(6, 13))


def test_a_config_names_its_rules_and_no_known_drops_them(kernel):
    write_rules(rule())
    Path("configs").mkdir()
    Path("configs/a.toml").write_text(f'known = "../known.toml"\ncases = {sizes(5)}')
    assert sweep.run("configs/a.toml", [kernel(WRONG_FROM_5)]).known.any()
    rows = sweep.run("configs/a.toml", ["kernel.py"], no_known=True)
    assert rows.failed.any()
    assert not rows.known.any()


def test_cured_by_tells_a_librarys_bug_from_the_files_own(kernel):
    source = """
        def conv2d(x, *rest, **named):
            calls.append(x.shape[-1])
            sometimes = calls.count(6) % 9 == 0 and x.shape[-1] == 6
            wrong = x.shape[-1] == 5 or sometimes or torch.backends.mkldnn.enabled
            return F.conv2d(x, *rest, **named) + wrong
        calls = []
    """
    rows = sweep.run(
        sizes(4, 5, 6), [kernel(source)], known=write_rules(rule(device="*.py", cured_by="onednn=off"))
    )
    assert list(rows[rows.known].size_w) == [4]
    assert list(rows[rows.failed].size_w) == [5, 6]


def test_same_as_excuses_only_the_very_same_wrong_values(kernel):
    source = """
        def conv2d(x, w, *rest, **named):
            return F.conv2d(x, w.flip(2, 3), *rest, **named) + (x.shape[-1] == 5)
    """
    rules = write_rules(rule(same_as="planted:flipped_kernel"))
    rows = sweep.run(sizes(4, 5), [kernel(source)], known=rules, set={"grads": "none"})
    assert list(zip(rows.known, rows.failed, strict=True)) == [(True, False), (False, True)]


def test_a_case_that_runs_alone_harms_no_other_and_a_known_hang_is_cut_short(kernel, plain_calls):
    source = """
        harmed = []
        def conv2d(x, *rest, **named):
            assert not harmed
            harmed.extend([True] * (x.shape[-1] == 5))
            time.sleep({7: 1000, 9: 1}.get(x.shape[-1], 0))
            return F.conv2d(x, *rest, **named)
    """
    rules = write_rules(
        rule(where="size in [5, 7]", alone=True, timeout=0.5),
        rule(where="size == 9", statuses="wrong", alone=True, timeout=0.5),
    )
    rows = sweep.run(sizes(*range(4, 10)), [kernel(source)], known=rules, jobs=1)
    assert statuses(rows, tensor="output") == ["exact"] * 3 + ["timeout"] + ["exact"] * 2
    assert "within 0.5 s" in rows[rows.known].message.iloc[0]
    assert not (rows.failed | rows.unstable).any()


def test_a_device_whose_every_case_is_a_known_fault_checked_nothing(kernel):
    device = kernel("def conv2d(*arguments, **named): raise OSError")
    with pytest.raises(sweep.IncompleteRun, match="checked nothing"):
        sweep.run(sizes(4, 5), [device], known=write_rules(rule()))


def test_resuming_refuses_changed_rules(kernel):
    options = {"devices": [kernel(WRONG_FROM_5)], "known": write_rules(rule()), "out": "run", "resume": True}
    sweep.run(sizes(5), **options)
    assert sweep.run("run", resume=True).known.any()
    write_rules(rule(where="size > 5"))
    with pytest.raises(sweep.BadInput, match="known failures' rules changed"):
        sweep.run(sizes(5), **options)


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("cpu", ["cpu", "cpu,onednn=off", "mine"]),
        ("cpu,onednn=true", ["cpu", "mine"]),
        ("cpu,threads=1", ["mine"]),
        ("mine", ["mine"]),
        ("cuda", ["cuda:1"]),
        ("cuda:0", []),
    ],
)
def test_which_devices_a_rule_names(written, labels):
    specs = parse_devices(["cpu,cpu,onednn=off,cpu,threads=1,name=mine,cuda:1"])
    infos = {spec.label: DeviceInfo("cpu", "", {}) for spec in specs}
    matcher = Matcher(parse_rules(Source("test", rule(device=written))), specs, infos)
    assert [label for _, label in matcher.expectations([parse_line(*sizes(4))])] == labels


@pytest.mark.parametrize(
    ("version", "condition", "holds"),
    [
        ("2.9.0+cu128", "2.9", True),
        ("2.9.1", "==2.9.*", True),
        ("2.10.0", ">=2.9, <2.11", True),
        ("2.10.0.dev1", "<2.10", False),
        ("2.9.1", "<=2.9", True),
        ("2", "!=2.0.0", False),
        ("", "<3", False),
    ],
)
def test_conditions_on_versions(version, condition, holds):
    assert satisfies(version, condition) is holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rule(tensor="grad_wieght"), "rule 1: tensor = .*did you mean 'grad_weight'"),
        (rule() + rule(statuses="exact"), "rule 2: statuses = 'exact'"),
        (rule(mesage="x"), "did you mean 'message'"),
        (rule(where="strid > 1"), "did you mean 'stride'"),
        (rule(versions='{ torch = "new" }'), "no condition on a version"),
        (rule(where="size == 5", example=sizes(4)), "where does not hold for the example"),
        (rule(example="conv2d size=4 kernel=3 fill=data"), "needs your own tensors"),
        (rule(example="conv2d size=90000 kernel=3"), "cannot run: it needs memory"),
        (rule(cases=["conv2d size=4"]), "kernel is missing"),
        (rule(timeout=1), "add alone = true"),
        ('[[known]]\nreason = "x"\ndevice = "cpu"', "where is missing"),
        ('[[rule]]\nreason = "x"', "'rule' is no rule"),
        ("[[known]\n", "not valid TOML"),
    ],
)
def test_a_bad_rule_is_explained(text, message):
    with pytest.raises(sweep.BadInput, match=f"known.toml: .*{message}"):
        parse_rules(Source("known.toml", text))


def test_a_missing_file_of_rules_is_bad_input(workdir):
    with pytest.raises(sweep.BadInput, match="no file"):
        sweep.run(sizes(4), ["cpu"], known="nowhere.toml")
