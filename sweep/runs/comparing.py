"""Setting a run against an earlier one or what it should hold: `sweep diff`, and a nightly job's steps."""

import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.cases.config import CANONICAL
from sweep.cases.loading import load_config, make_plan
from sweep.cases.settings import read_options
from sweep.devices.spec import find_label, parse_devices
from sweep.model.calls import ALL_CALLS
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.files import expanded
from sweep.model.line import parse_line
from sweep.model.text import counted
from sweep.runs.execution import execute
from sweep.runs.request import make_request, stored_devices
from sweep.runs.support import support_of
from sweep.store.comparison import Comparison, compare
from sweep.store.failures import NightState, failures_in, joined, lines_of, unchecked
from sweep.store.folder import RunFolder, now
from sweep.store.history import add_night, night_name
from sweep.store.manifest import Manifest
from sweep.store.results import Results, open_results
from sweep.store.writer import check_destination, disk_errors, locked, unused_folder


@contextmanager
def open_comparison(
    old: Path, new: Path | None, devices: Sequence[str], missing_ok: bool
) -> Iterator[Comparison]:
    with ExitStack() as stack:
        absent = missing_ok and new is not None and not expanded(old).exists()
        before = None if absent else stack.enter_context(open_results(old))
        after = stack.enter_context(open_results(new)) if new else before
        assert after is not None
        labels = {*after.labels, *(before.labels if before else [])}
        names = _names_in(devices, labels)
        if len(names) > 2 or (not new and len(names) != 2):
            raise BadInput(
                "name two runs, or two devices to set side by side, as in `sweep diff RUN -d cpu -d xla`"
            )
        chosen = (_label(names[0], before or after), _label(names[-1], after)) if names else None
        if chosen and not new and chosen[0] == chosen[1]:
            raise BadInput(f"both devices are {quote(chosen[0])}; name another, or a second run")
        state = NightState(expanded(old).parent)
        is_a_night = new is not None and state.good.path == expanded(old)
        yield compare(before, after, state.read_carried() if is_a_night else {}, chosen)


def _names_in(texts: Sequence[str], labels: Collection[str]) -> list[str]:
    """An item with an equals sign is an option of the device before it."""
    return [name for text in texts for name in ([text] if text in labels else re.split(",(?![^,]*=)", text))]


def missing_devices(expected: Sequence[str], manifest: Manifest) -> Iterator[str]:
    """A problem for each that the run lacks."""
    specs = stored_devices(manifest)
    labels = [spec.label for spec in specs]
    for name in filter(None, _names_in(expected, labels)):
        try:
            find_label(name, specs)
        except BadInput:
            yield f"the device {name} is missing, as the runs have only {'; '.join(labels)}"


def _label(name: str, results: Results) -> str:
    with located(str(results.path)):
        if results.manifest:
            return find_label(name, stored_devices(results.manifest), "device")
        if name not in results.labels:
            raise BadInput(f"it has no device {quote(name)}; {suggest(name, results.labels)}")
    return name


def extra_lines(config: str, state: NightState, options: Mapping[str, Any]) -> list[str]:
    """`options` are those of a run. Its devices count only with `supported`."""
    carried = lines_of(state.read_carried())
    for line in carried:
        with located(f"{state.path}: the carried case {quote(line)}"):
            parse_line(line)
    new = _new_lines(config, options) if options["sample"] else []
    return [
        CANONICAL,
        f"# new tonight, by seed {options['sample_seed']}",
        *new,
        "# carried forward",
        *(f"{line}  {ALL_CALLS}" for line in carried),
    ]


def _new_lines(config: str, options: Mapping[str, Any]) -> list[str]:
    if options["supported"] and not options["devices"]:
        raise BadInput("--supported asks the devices which cases they take; name them with -d")
    asking = support_of(parse_devices(options["devices"])) if options["supported"] else nullcontext()
    with asking as is_supported:
        return [case.line for case in make_plan(config, {**options, "shard": "1/1"}, is_supported)[2]]


def run_a_night(
    config: str, state: NightState, options: Mapping[str, Any], new: int | None, seed: int, scratch: Path
) -> Path:
    """Returns its folder. A config that is not sampled has no new cases to give."""
    given = read_options(options)
    sample = given.get("sample") or load_config(config, given).options.get("sample", 0)
    if new and not sample:
        raise BadInput(f"--new {new}: every night runs all of {config}; leave it out, or add --sample N")
    check_destination(RunFolder(state.nights / "new"), resume=False)
    choice = {name: given.get(name) for name in ("set", "where", "supported", "devices")}
    choice |= {"sample": -(-sample // 3) if new is None else new, "sample_seed": seed}
    (extra := scratch / "extra.txt").write_text(
        "\n".join(extra_lines(config, state, choice)), encoding="utf-8"
    )
    request = make_request(config, {**given, "also": extra, "no_csv": True})
    with disk_errors(state.path):
        folder = unused_folder(state.nights, night_name(now()))
        # A night that is resumed needs these very cases.
        kept = shutil.move(extra, folder.path)
    try:
        return execute(
            replace(request, folder=folder, given=request.given | {"also": [str(Path(kept).absolute())]})
        ).folder.path
    finally:
        if not folder.holds_a_run():
            shutil.rmtree(folder.path)


def keep_night(run: Path, state: NightState, accept: bool) -> tuple[list[str], bool]:
    """What it did, and whether the run is only a part of a night or is refused in spite of `accept`."""
    with ExitStack() as stack:
        tonight = stack.enter_context(open_results(run))
        if not tonight.folder:
            raise BadInput(f"{run} does not tell whether its run is complete; name the run's folder")
        stack.enter_context(locked(RunFolder(state.path)))
        good = stack.enter_context(open_results(state.good.path)) if state.good.path.exists() else None
        before = state.read_carried()
        comparison = compare(good, tonight, before)
        objections = tonight.problems if accept else comparison.problems or comparison.regressions
        is_incomplete = bool(tonight.gaps or (objections and (accept or objections == comparison.narrowings)))
        declined, absent = unchecked(before, tonight)
        # Accepting a night retires the devices and the cases that it lacks.
        absent = {} if accept and not objections else absent
        carried = joined(failures_in(tonight), declined, absent)
        with disk_errors(state.path):
            state.write_carried(carried)
            if not tonight.gaps:
                add_night(state.path, tonight)
            if not objections:
                state.keep_as_good(tonight.folder)
    refusal = f"{'INCOMPLETE: ' if is_incomplete else ''}{run} is not kept as good: {'; '.join(objections)}"
    fixed = len({*lines_of(before)} - {*lines_of(carried)})
    return [
        refusal if objections else f"{run} is now the last good night.",
        f"Carried forward: {counted(len(lines_of(carried)), 'failing case')}."
        + (f" No longer carried: {fixed:,}." if fixed else ""),
        *(
            f"No longer checked on {label}, so not fixed: {counted(len(cases), 'case')}, "
            f"such as `{min(cases, key=len)}`"
            for label, cases in joined(declined, absent).items()
        ),
    ], is_incomplete
