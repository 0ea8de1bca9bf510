"""What `sweep history` says."""

import itertools
from collections.abc import Iterator
from typing import Any

from sweep.model.errors import BadInput
from sweep.model.text import counted, format_table, one_line, paragraphs, shorten
from sweep.report.commands import WIDTH
from sweep.store.history import History

_SHOWN_NIGHTS, _SHOWN = 10, 10
_COUNTS = ("cases", "failing", "new", "fixed", "known")


def history_lines(history: History) -> list[str]:
    first, *_, last = *history.manifests, max(history.manifests)
    title = f"{counted(len(history.manifests), 'night')}, from {first} to {last}"
    sections = [
        [title],
        _nights(history),
        list(_onsets(history)),
        list(_flaky(history)),
        list(_drift(history)),
    ]
    return paragraphs(*sections)


def _nights(history: History) -> list[str]:
    shown, rows = list(history.manifests)[-_SHOWN_NIGHTS:], [["night", "device", *_COUNTS, "what changed"]]
    before: dict[str, str] = {}
    for one in history.nights:
        night, device = one["night"], one["device"]
        if night in shown:
            changes = history.changes(device, before.get(device), night)
            changes += [] if history.manifests[night].complete else ["the night is incomplete"]
            rows.append([night, device, *(f"{one[name]:,}" for name in _COUNTS), _said(changes, WIDTH // 2)])
        before[device] = night
    return format_table(rows, left=(0, 1, len(rows[0]) - 1))


def _said(changes: list[str], width: int = WIDTH) -> str:
    return shorten(one_line("; ".join(changes)), width)


def _onsets(history: History) -> Iterator[str]:
    onsets = history.onsets()
    problems = history.manifests[max(history.manifests)].problems
    yield from (f"The last night is incomplete: {shorten(one_line(one), 2 * WIDTH)}" for one in problems)
    if lost := history.now_unsupported():
        yield "Checked on an earlier night, and now unsupported:"
        yield from (
            f"  {one['device']}: {counted(one['cases'], 'case')}, such as {one['example']}" for one in lost
        )
    if onsets:
        yield "Failing now:"
    else:
        yield "Nothing that was checked is failing now." if problems or lost else "Nothing is failing now."
    for one in onsets[:_SHOWN]:
        cases = counted(one["cases"], "case")
        yield f"  {one['device']}: {cases} since {one['since']}, such as {one['example']}"
        if one["passed"]:
            changes = _said(history.changes(one["device"], one["passed"], one["since"]), 2 * WIDTH)
            yield f"    Last passed on {one['passed']}. Then {changes or 'no recorded fact changed'}."
        else:
            yield "    No earlier night ran them, so the bug may be older."
    yield from _more(onsets)


def _flaky(history: History) -> Iterator[str]:
    flaky = history.flaky()
    yield "Flaky, as reruns differed or the failure came back:" if flaky else "No case was seen to be flaky."
    for one in flaky[:_SHOWN]:
        yield f"  {one['device']}: failed on {one['bad']} of {counted(one['nights'], 'night')}: {one['case']}"
    yield from _more(flaky)


def _more(items: list[Any]) -> list[str]:
    return [f"  and {len(items) - _SHOWN:,} more"] if len(items) > _SHOWN else []


def _drift(history: History) -> Iterator[str]:
    rows = [["device", "dtype", "cases", "first night", "last night", "change", "largest step"]]
    for (device, dtype), group in itertools.groupby(history.drift, lambda one: (one["device"], one["dtype"])):
        nights = list(group)
        steps = [(abs(b["error"] - a["error"]), b["night"]) for a, b in itertools.pairwise(nights)]
        first, last = nights[0]["error"], nights[-1]["error"]
        size, night = max(steps, default=(0, ""))
        # The order of a sum changes its last digits.
        step = night if size > 1e-9 * max(first, last) else ""
        change = f"{last / first - 1:+.1%}" if first and step else "" if step else "none"
        rows.append([device, dtype, f"{nights[0]['cases']:,}", f"{first:.2e}", f"{last:.2e}", change, step])
    if len(rows) == 1:
        yield "No case passed on every night, so there is no drift to tell; try fewer with --nights."
        return
    yield "The mean relative error, on the cases that passed on every night:"
    yield from format_table(rows, left=(0, 1, len(rows[0]) - 1))


def case_lines(history: History, line: str) -> list[str]:
    if not (found := history.of_case(line)):
        raise BadInput(f"no night has run `{line}`; copy a case's line from a report")
    rows, before = [["night", "device", "status", "relative error", "what changed"]], dict[str, str]()
    for one in found:
        night, device, error = one["night"], one["device"], one["relative_error"]
        status = one["status"] + (
            f" in {one['tensor']}" if one["failed"] else " (known)" if one["known"] else ""
        )
        changes = _said(history.changes(device, before.get(device), night))
        rows.append([night, device, status, "" if error is None else f"{error:.2e}", changes])
        before[device] = night
    return format_table(rows, left=(0, 1, 2, 4))


def history_chart(history: History) -> dict[str, Any]:
    """For the page: the lines of failing cases by device, and of the error by device and dtype."""

    def lines(rows: list[dict[str, Any]], keys: list[str], figure: str) -> list[dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for row in rows:
            name = ", ".join(row[key] for key in keys)
            found.setdefault(name, {"name": name, "points": []})["points"].append([row["night"], row[figure]])
        return list(found.values())

    errors = [row for row in history.drift if row["error"]]
    return {
        "nights": list(history.manifests),
        "failing": lines(history.nights, ["device"], "failing"),
        "errors": lines(errors, ["device", "dtype"], "error"),
    }
