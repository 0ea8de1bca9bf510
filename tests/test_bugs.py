"""The ledger of bugs, its page and its scripts agree. No script is run."""

import re
import runpy
from pathlib import Path

from sweep.known.rules import shipped_rules

ROOT = Path(__file__).parent.parent
LEDGER = ROOT / "configs/known/upstream.toml"
MAKER = runpy.run_path(str(ROOT / "results/bugs/make_page.py"))
BUGS = MAKER["read_ledger"]()["bug"]
SCRIPTS = {path.stem: path for path in (ROOT / "results/bugs").glob("*.py") if path.stem != "make_page"}


def test_the_page_is_what_the_ledger_gives():
    page = (ROOT / "docs/bugs.md").read_text(encoding="utf-8")
    assert page == MAKER["page"](), "run python results/bugs/make_page.py"


def test_each_rule_belongs_to_one_bug():
    claimed = [reason for bug in BUGS for reason in bug.get("reasons", [])]
    assert sorted(claimed) == sorted({rule.reason for rule in shipped_rules()})


def test_each_bug_can_be_counted():
    rules = MAKER["read_ledger"]()["known"]
    for bug in BUGS:
        assert bug["symptom"] in MAKER["SYMPTOMS"]
        assert bug["status"] in MAKER["COUNTED"] + MAKER["APART"]
        if bug["status"] in ("reported", "no report found"):
            assert bool(MAKER["with_its_rules"](bug, rules)["link"]) == (bug["status"] == "reported")


def test_each_confirmed_bug_has_its_script():
    assert sorted(SCRIPTS) == sorted(bug["name"] for bug in BUGS if bug["status"] != "unconfirmed")


def test_no_script_uses_sweep():
    assert not [name for name, path in SCRIPTS.items() if re.search(r"\bsweep\b", path.read_text())]
