"""What `sweep plan` prints."""

from collections.abc import Mapping
from typing import Any

from sweep.model.text import counted
from sweep.report.table import format_table


def describe_cases(name: str, census: Mapping[str, Any]) -> str:
    sample = ""
    if census["drawn"]:
        sample = f", drawn from about {census['sampled_from']:.2g} combinations"
    elif census["sampled_from"] not in (None, census["cases"]):
        sample = f", sampled from {census['sampled_from']:,}"
    return f"{name}: {counted(census['cases'], 'case')}{sample}"


def plan_lines(name: str, census: Mapping[str, Any]) -> list[str]:
    lines = [describe_cases(name, census), *_counts(census["by_op"])]
    unit = "draw" if census["drawn"] else "combination"
    if census["invalid"]:
        lines.append(f"Dropped {counted(sum(census['invalid'].values()), f'invalid {unit}')}:")
        lines += _counts(census["invalid"])
    if census["filtered"]:
        lines.append(f"Filtered out {counted(census['filtered'], unit)} by `where`.")
    if census["duplicates"]:
        lines.append(f"Merged {counted(census['duplicates'], 'repeated case')}.")
    return lines


def _counts(counts: Mapping[str, int]) -> list[str]:
    rows = [("", f"{count:,}", name) for name, count in sorted(counts.items(), key=lambda item: -item[1])]
    return format_table(rows, left=(2,))
