"""The summary of a run, within one screen."""

import itertools
import shlex
from collections.abc import Mapping
from typing import Any

from sweep.model.status import Status
from sweep.model.text import counted, one_line, shorten
from sweep.report.plan import describe_cases
from sweep.report.table import format_table
from sweep.store.folder import Manifest, RunFolder
from sweep.store.tally import DeviceTally

_SHOWN_FAILURES = 3
_SHOWN_REASONS = 3
_SHOWN_RULES = 10
_WIDTH = 160

Tallies = Mapping[str, DeviceTally]


def summary_lines(folder: RunFolder, manifest: Manifest, tallies: Tallies) -> list[str]:
    sections = [
        [describe_cases(manifest["config"]["name"], manifest["plan"])],
        _status_table(manifest, tallies) + _remarks(manifest, tallies),
        _skipped(manifest, tallies),
        _known(manifest),
        _failures(manifest, tallies),
        [*verdict_lines(folder, manifest, tallies), f"Results: {folder.path}"],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def verdict_lines(folder: RunFolder, manifest: Manifest, tallies: Tallies) -> list[str]:
    failing = [
        f"{counted(n, 'case')} on {label}" for label, one in tallies.items() if (n := one.cases["failed"])
    ]
    lines = [f"FAILED: {'; '.join(failing)}"] if failing else []
    lines += [f"To find the bugs behind them: {shlex.join(['sweep', 'explain', str(folder.path)])}"] * bool(
        failing
    )
    lines += [f"INCOMPLETE: {_one_line(problem, 2 * _WIDTH)}" for problem in manifest["problems"]]
    if not manifest["finished"]:
        lines.append(f"To go on: {folder.resume_command}")
    known = sum(one.cases["known"] for one in tallies.values())
    return lines or [f"PASSED: apart from known failures in {counted(known, 'case')}" if known else "PASSED"]


def _status_table(manifest: Manifest, tallies: Tallies) -> list[str]:
    met = [
        s.value
        for s in Status
        if s in (Status.EXACT, Status.CLOSE) or any(t.tensors[s.value] for t in tallies.values())
    ]
    kinds = {"run": "cases", "failed": "failing"}
    if any(one.cases["known"] for one in tallies.values()):
        kinds["known"] = "known"
    rows = [["device", "platform", *kinds.values(), "| tensors:", *met]]
    for device in manifest["devices"]:
        one = tallies[device["label"]]
        cases = [f"{one.cases[kind]:,}" for kind in kinds]
        rows.append([device["label"], device["platform"], *cases, "|", *(f"{one.tensors[s]:,}" for s in met)])
    return format_table(rows, left=(0, 1, 2 + len(kinds)))


def _remarks(manifest: Manifest, tallies: Tallies) -> list[str]:
    lines = []
    for label, one in tallies.items():
        if one.cases["compared"]:
            over = (
                f", {one.cases['over_tolerance']:,} by more than the tolerance"
                if one.cases["differs"]
                else ""
            )
            lines.append(
                f"{label} differs from the baseline {manifest['judging']['baseline']} in "
                f"{one.cases['differs']:,} of {counted(one.cases['compared'], 'case')}{over}."
            )
        if one.cases["unstable"]:
            lines.append(f"{label} is unstable in {counted(one.cases['unstable'], 'case')}: reruns differed.")
    if weak := [
        f"{counted(n, 'case')} on {label}" for label, one in tallies.items() if (n := one.cases["weak"])
    ]:
        lines.append(f"Weak checks, which cannot exclude every bug: {'; '.join(weak)}.")
    return lines


def _skipped(manifest: Manifest, tallies: Tallies) -> list[str]:
    lines = [f"{label} is absent: {reason}" for label, reason in manifest["absent_devices"].items()]
    plan = manifest["plan"]
    if plan["invalid"] and plan["sampled_from"] is None:
        lines.append(
            f"{counted(sum(plan['invalid'].values()), 'invalid combination')}; `sweep plan` says why"
        )
    reasons = [(n, label, reason) for label, one in tallies.items() for reason, n in one.unsupported.items()]
    reasons.sort(key=lambda item: -item[0])
    lines += [
        f"{label}: {counted(n, 'tensor')} unsupported: {why}" for n, label, why in reasons[:_SHOWN_REASONS]
    ]
    if others := sum(n for n, _, _ in reasons[_SHOWN_REASONS:]):
        lines.append(f"{counted(others, 'tensor')} unsupported for other reasons")
    return ["Skipped:", *(f"  {_one_line(line, _WIDTH)}" for line in lines)] if lines else []


def _known(manifest: Manifest) -> list[str]:
    met, lines = manifest["known"]["met"], []
    for heading, kind, chosen in (
        ("Known failures:", "known", [one for one in met if one["known"]]),
        ("Rules whose cases ran and no longer fail:", "covered", [one for one in met if not one["failed"]]),
    ):
        lines += [heading] if chosen else []
        by_rule = [list(some) for _, some in itertools.groupby(chosen, key=lambda one: one["rule"])]
        for some in by_rule[:_SHOWN_RULES]:
            cases = "; ".join(f"{counted(one[kind], 'case')} on {one['device']}" for one in some)
            lines.append(_one_line(f"{cases}: {some[0]['text']}", 2 * _WIDTH, 2))
        if others := len(by_rule[_SHOWN_RULES:]):
            lines.append(f"  and {others:,} more, under `known` in manifest.json")
    return lines


def _failures(manifest: Manifest, tallies: Tallies) -> list[str]:
    in_turns = itertools.chain.from_iterable(
        itertools.zip_longest(*(one.failures for one in tallies.values()))
    )
    lines = []
    for row in itertools.islice(filter(None, in_turns), _SHOWN_FAILURES):
        lines.append(f"  {case_command(row, manifest)}")
        lines.append(_one_line(f"    # {row['tensor']} {row['status']}: {row['message']}", _WIDTH, indent=4))
    return ["First failures:", *lines] if lines else []


def case_command(row: Mapping[str, Any], manifest: Manifest) -> str:
    """The command that runs a row's case again, judged the same way."""
    argument = next(device["argument"] for device in manifest["devices"] if device["label"] == row["device"])
    judging = manifest["judging"]
    options = [
        f"--{name} {judging[name]}" for name in ("atol", "rtol", "timeout") if judging[name] is not None
    ]
    options += ["--strict"] * judging["strict"] + [f"--repeat {judging['repeat']}"] * (judging["repeat"] > 1)
    return " ".join([f'sweep case "{row["case"]}" -d {shlex.quote(argument)}', *options])


def _one_line(text: str, width: int, indent: int = 0) -> str:
    return " " * indent + shorten(one_line(text), width - indent)
