"""Makes docs/bugs.md from the ledger, configs/known/upstream.toml."""

import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SYMPTOMS = ("wrong values", "wrong shape or type", "error", "crash")
COUNTED = ("no report found", "reported", "fixed")
APART = ("perhaps by design", "a missing feature", "unconfirmed")
Bug = dict[str, Any]

PAGE = """# Bugs found

sweep has found **{total} bugs** in {libraries} libraries, and **{silent} give silently wrong values**.
{reported} were already reported upstream, and for {unreported} a search of the tracker found no report.
Another {apart} findings are [not counted](#not-counted).

{counts}

A bug is one cause, however many devices, rules and symptoms it has. Causes are told apart by their
conditions and their kernels, mostly without the libraries' sources, so two may yet share a fix. The search
ran on a stored copy of the trackers, which may lack a report.

Each name links to a script that uses only the library. It prints the expected and the actual result, and
exits non-zero when the bug shows. Every script has shown its bug on an AMD EPYC, which had AVX-512's bfloat16
and VNNI instructions unless the script says otherwise. Nothing here has met a GPU. Unless a status says
otherwise, later releases have not been tried.

`sweep case` with the arguments under "Smallest case" shows a bug; for one that needs AVX2, set
`ONEDNN_MAX_CPU_ISA=AVX2`. `sweep explain RUN --with-known` writes a repro script, as in [this
example](../results/example). The [known-failure rules](../configs/known/upstream.toml) hold the exact
conditions. `inductor` and device files that call PyTorch's CPU kernels inherit the bugs of `cpu`. PyTorch
and OpenVINO both use oneDNN, whose version here is PyTorch's. The kernel's reach is `dilation * (kernel -
1)`.

{sections}

## Not counted

These may be by design, are features that the library says it lacks, or have no script that shows them.

{others}

## Adding a bug

Append a `[[bug]]` table and its rule to [the ledger](../configs/known/upstream.toml), whose first lines
explain the keys, and put its script in `results/bugs/`. Then run `python results/bugs/make_page.py`, which
writes this page. A test fails while the page, the ledger and the scripts disagree.
"""


def read_ledger() -> dict[str, Any]:
    return tomllib.loads((ROOT / "configs/known/upstream.toml").read_text(encoding="utf-8"))


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def with_its_rules(bug: Bug, every_rule: list[dict[str, Any]]) -> Bug:
    rules = [rule for rule in every_rule if rule["reason"] in bug.get("reasons", [])]
    first = rules[0] if rules else bug
    labels = [label for rule in rules or [bug] for label in listed(rule["device"]) if label != "*.py"]
    device = bug.get("device", labels[0])
    return bug | {
        "link": bug.get("link") or first.get("link"),
        "devices": dict.fromkeys(Path(label.partition(",")[0]).name for label in labels),
        "cases": [
            f'`"{line}" -d {device}`' for line in listed(first.get("example") or first.get("examples", []))
        ],
    }


def table(head: list[str], rows: list[list[Any]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows])


def bug_row(bug: Bug) -> list[str]:
    name, script = bug["name"], f"results/bugs/{bug['name']}.py"
    status = f"[{bug['status']}]({bug['link']})" if bug["link"] else bug["status"]
    notes = [status, bug.get("note"), None if "reasons" in bug else "No rule covers it."]
    return [
        f"[{name}](../{script})" if (ROOT / script).exists() else name,
        f"{bug['library']} {bug['version']}, on {', '.join(f'`{one}`' for one in bug['devices'])}",
        f"**{bug['symptom']}**: {bug['what']}",
        bug["when"],
        "<br>".join(bug["cases"]) or f"`sweep run` on {bug['model']}",
        "<br>".join(filter(None, notes)),
    ]


def bug_table(bugs: list[Bug]) -> str:
    return table(["Bug", "Where", "What", "When", "Smallest case", "Status"], list(map(bug_row, bugs)))


def tally(bugs: list[Bug]) -> list[int]:
    symptoms = [sum(bug["symptom"] == symptom for bug in bugs) for symptom in SYMPTOMS]
    return [len(bugs), *symptoms, sum(bool(bug["link"]) for bug in bugs)]


def page() -> str:
    ledger = read_ledger()
    bugs = [with_its_rules(bug, ledger["known"]) for bug in ledger["bug"]]
    counted = [bug for bug in bugs if bug["status"] in COUNTED]
    others = [bug for status in APART for bug in bugs if bug["status"] == status]
    names = [bug["library"] for bug in counted]
    libraries = {
        name: [bug for bug in counted if bug["library"] == name]
        for name in sorted(set(names), key=lambda name: (-names.count(name), name.lower()))
    }
    total, silent, *_, reported = tally(counted)
    rows = [[name, *tally(some)] for name, some in [*libraries.items(), ("**All**", counted)]]
    return PAGE.format(
        total=total,
        libraries=len(libraries),
        silent=silent,
        reported=reported,
        unreported=total - reported,
        apart=len(others),
        counts=table(["Library", "Bugs", *map(str.capitalize, SYMPTOMS), "Already reported"], rows),
        sections="\n\n".join(f"## {name}\n\n{bug_table(some)}" for name, some in libraries.items()),
        others=bug_table(others),
    )


if __name__ == "__main__":
    (ROOT / "docs/bugs.md").write_text(page(), encoding="utf-8")
