"""The commands that look at devices themselves: `devices` and `selftest`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import BadInput, SweepError

if TYPE_CHECKING:
    from sweep.devices.base import Option as DeviceOption
    from sweep.devices.spec import DeviceSpec
    from sweep.model.job import DeviceInfo


_OF_THE_HARDWARE_TEST = {"devices", "markdown", "known", "sample", "jobs"}
_FOOTER = (
    "The first value of an option is its default. Every device also takes name=LABEL, python=PATH",
    "and backward=own|decomposed|MODULE:FUNCTION|FILE.py:FUNCTION.",
    "Any other torch device, such as mps, and your own FILE.py are devices too.",
)


def devices(
    named: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="DEVICE", help="Try these, such as mps or my_kernel.py."),
    ] = None,
) -> Exit:
    """List the devices, or why they cannot run here. Exits with 3 if one that -d names cannot."""
    from sweep.devices.base import Unavailable
    from sweep.devices.registry import named_back_ends
    from sweep.devices.spec import parse_devices
    from sweep.runner.local import LocalSite
    from sweep.runner.orders import LaneSetup
    from sweep.runner.pool import Pool

    specs, broken = parse_devices(named or []), []
    for name in [] if named else named_back_ends():
        try:
            specs += parse_devices([name])
        except Unavailable as error:
            broken += [f"{name}: not available: {error}", ""]
    with Pool(LocalSite(LaneSetup(specs, dict(os.environ)))) as pool:
        found = pool.probe()
    print_lines(line for spec in specs for line in _describe(spec, found[spec.label]))
    print_lines([*broken, *_FOOTER])
    return Exit.of(
        complete=not (named and any(isinstance(one, SweepError) for one in found.values())), failed=False
    )


def _describe(spec: "DeviceSpec", found: "DeviceInfo | SweepError") -> Iterator[str]:
    from sweep.model.text import format_table

    if isinstance(found, SweepError):
        yield f"{spec.label}: not available: {found}"
    else:
        yield f"{spec.label}: available on {found.platform}, {found.hardware}"
        yield "  " + ", ".join(f"{name} {version}" for name, version in found.versions.items())
    rows = [("", _usage(option), option.help) for option in spec.device_class.options]
    yield from format_table(rows, left=(1, 2))
    yield ""


@options.takes("jobs", *options.SAMPLING, *options.JUDGING)
def selftest(
    config: options.Config = None,
    devices: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="DEVICE", help="Run the conformance test on these devices instead."),
    ] = None,
    *,
    given: options.Given,
    hardware: Annotated[
        bool,
        Option(
            "--hardware", help="With -d: calibrate the device too, crash it, time it, and write a report."
        ),
    ] = False,
    markdown: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --hardware: where the report goes. Default: under results/."),
    ] = None,
    known: Annotated[
        list[str] | None, Option(metavar="FILE", help="With --hardware: further rules for known failures.")
    ] = None,
) -> Exit:
    """Put known bugs into a correct kernel and show which a config catches, or test a device.

    Exits with 1 if it misses a fault or fails a correct kernel. To look at one, run the device planted:NAME
    or control:NAME.
    """
    given |= {"config": options.config_of(config), "devices": devices, "markdown": markdown, "known": known}
    given = {name: value for name, value in given.items() if value is not None}
    if hardware:
        if not devices or given.keys() - _OF_THE_HARDWARE_TEST:
            cure = "give -d DEVICE, and at most --markdown, --known, --sample and --jobs"
            raise BadInput(f"--hardware tests one device on cases of its own; {cure}")
        return _hardware(given.pop("markdown", None), given)
    if markdown or known:
        raise BadInput("--markdown and --known belong to the hardware test; add -d DEVICE --hardware")
    if devices:
        if len(given) > 1:
            raise BadInput("the conformance test has cases of its own; give only -d, or leave -d out")
        return _conformance(devices)

    from sweep.cases.loading import make_plan
    from sweep.report.plan import describe_cases
    from sweep.runs.progress import Progress
    from sweep.runs.request import lane_setup
    from sweep.selftest.scoring import correct_device, run_selftest, selftest_lines

    name, settings, plan = make_plan(given.pop("config", None), given | {"shard": "1/1"})
    display = Progress(shown=True)
    display.begin(plan.census.cases)
    try:
        score = run_selftest(plan, lane_setup([correct_device()], settings), settings.jobs, display.advance)
    finally:
        display.end()
    print_lines(selftest_lines(describe_cases(name, plan.census), score))
    return Exit.of(complete=True, failed=score.failed)


def _hardware(path: Path | None, given: dict[str, Any]) -> Exit:
    from sweep.model.text import without_folders
    from sweep.runs.progress import Progress
    from sweep.selftest.hardware import report
    from sweep.selftest.hardware.steps import Measurements, try_hardware
    from sweep.store.writer import RESULTS, check_report_paths, write_report

    path = path or RESULTS / f"{datetime.now():%Y%m%d-%H%M%S}-hardware.md"
    check_report_paths([path], reading=[])

    def text_of(measured: Measurements) -> str:
        paths = [measured.spec.target, measured.spec.options.get("backward", "")]
        return without_folders(report.markdown(measured), paths)

    def keep(measured: Measurements) -> None:
        # A stream such as /dev/stdout cannot be rewritten.
        if measured.checks and path.parent != Path("/dev"):
            with suppress(SweepError):  # a full disk must not cost the ten minutes; the last write tells
                write_report(path, text_of(measured))

    try:
        measured = try_hardware(given, Progress(True).say, keep)
    except KeyboardInterrupt as interrupt:
        if path.is_file():
            interrupt.add_note(f"The report so far: {path}")
        raise
    text = text_of(measured)
    print_lines([*text.splitlines(), "", report.verdict(measured)])
    write_report(path, text)
    print_lines([f"Report: {path}"])
    return Exit.of(complete=not report.problems(measured), failed=bool(report.failures(measured)))


def _conformance(devices: list[str]) -> Exit:
    from sweep.devices.spec import parse_devices
    from sweep.selftest.conformance import conformance

    failing = []
    for spec in parse_devices(devices):
        print_lines([f"{spec.label}:"])
        for check in conformance(spec):
            print_lines([f"  {check.word:5}  {check}"])
            if check.failure and spec.label not in failing:
                failing.append(spec.label)
    print_lines([f"FAILED: {'; '.join(failing)}" if failing else "PASSED"])
    return Exit.of(complete=True, failed=bool(failing))


def _usage(option: "DeviceOption") -> str:
    values = list(option.choices)
    if option.counts:
        values.append("N")
    if option.names:
        values.append("NAME")
    return f"{option.name}={'|'.join(values)}"
