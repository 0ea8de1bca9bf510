"""The hardware test as one small Markdown file."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date

import sweep
from sweep.devices import host
from sweep.model.dtypes import FLOAT_DTYPES
from sweep.model.job import DeviceInfo
from sweep.model.notes import ACCEPTABLE_CAUSES, Fact
from sweep.model.text import counted, fenced, one_line
from sweep.model.verdict import Status, Verdict
from sweep.report.commands import example_lines
from sweep.report.markdown import bullets, table
from sweep.report.summary import offer_to_accept, share_in_words
from sweep.selftest.hardware.stand_ins import Looped
from sweep.selftest.hardware.steps import Measurements
from sweep.selftest.hardware.timed_run import TimedRun

_SHOWN_FAILURES, _SHOWN_KERNELS = 10, 20
_PASSING = (Status.EXACT, Status.CLOSE, Status.IMPRECISE, Status.UNSUPPORTED)


def problems(measured: Measurements) -> list[str]:
    """What leaves the test incomplete."""
    runs = measured.runs
    found = [f"{one.spec.argument} was given up: {one_line(one.lost)}" for one in runs if one.lost]
    if measured.step:
        how = "ran out of its ten minutes in" if measured.is_out_of_time else "has got no further than"
        return [f"the test {how} step {measured.step}", *found]
    return found + (["the device checked no case of calibration"] if not runs[1].checked else [])


def failures(measured: Measurements) -> list[str]:
    checks = sum(bool(one.failure) for one in measured.checks)
    cases = sum(len({row.case for row in one.rows if row.failed}) for one in measured.runs)
    return [counted(number, noun) for number, noun in ((checks, "check"), (cases, "case")) if number]


def verdict(measured: Measurements) -> str:
    counts = [(len(one.checked), len(one.rows)) for one in measured.runs]
    if incomplete := problems(measured):
        return f"INCOMPLETE: {'; '.join([*incomplete, *(f'{one} failed' for one in failures(measured))])}"
    checked = share_in_words(sum(done for done, _ in counts), sum(tried for _, tried in counts), " checked")
    if failing := failures(measured):
        return f"FAILED: {' and '.join(failing)}; {checked}"
    known = sum(len({row.case for row in one.rows if row.known}) for one in measured.runs)
    return f"PASSED: {checked}" + (f"; known failures in {counted(known, 'case')}" if known else "")


def markdown(measured: Measurements) -> str:
    """The first table is the device's row in the README."""
    runs = measured.runs
    info = runs[0].info if runs else DeviceInfo("", "", {})
    versions = ", ".join(f"{name} {version}" for name, version in info.versions.items())
    row = measured.spec.label, info.hardware, versions, verdict(measured)
    when = f"sweep {sweep.__version__}, on {date.today()}, in {time.monotonic() - measured.began:.0f} s."
    flags = ", ".join(f"{name}={value}" for name, value in info.flags.items())
    sections = {
        "# Hardware test": [
            table([("Device", "Hardware", "Libraries", "Result"), row]),
            bullets(
                [when, f"The host is {host.processor()}.", f"Settings: {flags or 'none'}", *info.remarks]
            ),
        ],
        "## Checks": [table([("result", "check"), *((one.word, str(one)) for one in measured.checks)])],
        "## Calibration": [
            table(list(_count_rows(runs))),
            ["The columns from `exact` on count tensors. A ratio up to 1 is within the rounding bound."],
            bullets(f"{one.config} on {one.spec.argument}: {_extent(one)}" for one in runs),
        ],
        "## Speed": [bullets(_speed(measured))],
        "## Failures": [bullets(_cures(runs)), _examples(runs)],
        "## Known failures": [bullets(_known(runs))],
        "## Kernels": [bullets(_kernels(runs))],
    }
    blocks = [block for title, some in sections.items() if any(some) for block in ([title], *some) if block]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _count_rows(runs: Sequence[TimedRun]) -> Iterator[Sequence[str]]:
    yield "config", "device", "dtype", "cases", *map(str, _PASSING), "known", "failed", "worst ratio"
    for run in runs:
        for dtype in FLOAT_DTYPES:
            if rows := [row for row in run.rows if row.case.dtype == dtype]:
                kinds = Counter("failed" if r.failed else "known" if r.known else r.status for r in rows)
                counts = [
                    len({row.case for row in rows}),
                    *(kinds[k] for k in (*_PASSING, "known", "failed")),
                ]
                ratios = [r.error_ratio for r in rows if r.status in _PASSING and r.error_ratio is not None]
                worst = f"{max(ratios):.3g}" if ratios else ""
                yield run.config, run.spec.argument, dtype, *(f"{n:,}" for n in counts), worst


def _extent(run: TimedRun) -> str:
    return f"{len({row.case for row in run.rows}):,} of {run.planned:,} cases in {run.seconds:.0f} s"


def _speed(measured: Measurements) -> list[str]:
    loop_seconds = measured.loop_seconds
    ours = measured.runs[0].seconds_a_case if measured.runs else None
    if not (loop_seconds and ours):
        return [] if measured.step else ["Not measured, as the device takes too few cases of dense."]
    dense = measured.runs[0]
    is_plain = Looped(**vars(dense.spec)).is_plain_torch
    loop = "A plain PyTorch loop" if is_plain else "A loop that gives the device one case at a time"
    return [
        f"With --jobs {dense.lanes}, sweep takes {1e3 * ours:.2f} ms to check a case of dense.",
        f"{loop}, which checks nothing, takes {1e3 * loop_seconds:.2f} ms.",
        f"So sweep is {loop_seconds / ours:.2f} times as fast. Neither time includes the start of a process.",
    ]


def _cures(runs: Sequence[TimedRun]) -> Iterator[str]:
    for cause in ACCEPTABLE_CAUSES:
        if count := sum(row.failed and row.cause == cause for one in runs for row in one.rows):
            yield offer_to_accept(counted(count, "tensor"), cause)


def _examples(runs: Sequence[TimedRun]) -> list[str]:
    """The smallest case of each kind."""
    failing = [(row, one.spec.argument) for one in runs for row in one.rows if row.failed]
    kinds: dict[object, tuple[Verdict, str]] = {}
    for row, device in sorted(failing, key=lambda one: one[0].case.elements):
        kinds.setdefault((row.status, row.cause, row.case.dtype, row.case.op), (row, device))
    shown = [
        row._asdict() | {"case": row.case.line, "device": device, "message": row.message}
        for row, device in list(kinds.values())[:_SHOWN_FAILURES]
    ]
    lines = [line[2:] for row in shown for line in example_lines(row, None)]
    return fenced("\n".join(lines), "sh") if lines else []


def _known(runs: Sequence[TimedRun]) -> Iterator[str]:
    notes = (note for one in runs for row in one.rows if row.known for note in row.notes)
    rules = Counter(note.details["rule"] for note in notes if note.fact is Fact.KNOWN)
    return (f"{counted(count, 'tensor')}: {rule}" for rule, count in rules.most_common())


def _kernels(runs: Sequence[TimedRun]) -> Iterator[str]:
    """They show whether the calibration reached the Winograd, FFT and tensor-core kernels."""
    names = (row.kernel for one in runs for row in one.rows if row.kernel)
    kernels = Counter(name for text in names for name in text.replace(": ", "; ").split("; "))
    yield from (f"{name}: {counted(n, 'tensor')}" for name, n in kernels.most_common(_SHOWN_KERNELS))
    if others := [name for name, _ in kernels.most_common()[_SHOWN_KERNELS:]]:
        transforms = [name for name in others if "winograd" in name.lower() or "fft" in name.lower()]
        yield f"and {len(others):,} more, of which {len(transforms):,} are named after Winograd or FFT"
