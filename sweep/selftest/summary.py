"""What `sweep selftest` prints."""

from collections.abc import Sequence

from sweep.model.text import counted, format_table
from sweep.selftest.trial import Catch


def selftest_lines(heading: str, catches: Sequence[Catch]) -> list[str]:
    caught = [one for one in catches if one.caught_by]
    strict = [one for one in catches if one.strict_by and not one.caught_by]
    missed = [one for one in catches if not one.strict_by and not one.caught_by]
    lines = [heading]
    if caught:
        rows = [("", one.kind, one.name, *one.caught_by[::-1]) for one in caught if one.caught_by]
        lines += ["", "Caught, with the first case that fails:", *format_table(rows, left=range(5))]
    if strict:
        lines += ["", "Caught only with --strict:"]
        for one in strict:
            lines.append(f"  {one.name}: {one.description}")
    if missed:
        lines += ["", "Missed:"]
        for one in missed:
            tried = f"The data of {counted(one.tried, 'case')} hides it" if one.tried else "No case has it"
            lines += [f"  {one.name}: {one.description}", f"    {tried}: {one.needs}"]
    return [*lines, "", _verdict(catches)]


def _verdict(catches: Sequence[Catch]) -> str:
    failing = [one for one in catches if one.caught_by or not one.needs_strict]
    text = f"caught {sum(bool(one.caught_by) for one in failing)} of {counted(len(failing), 'fault')}"
    if narrow := [one for one in catches if one not in failing]:
        shown = sum(bool(one.strict_by) for one in narrow)
        text += f", and {shown} of {len(narrow)} more that by design only --strict can catch"
    return f"{'FAILED' if any(one.is_blind_spot for one in catches) else 'PASSED'}: {text}"
