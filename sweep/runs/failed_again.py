"""`sweep run RUN --failed`: a new run of an old one's failing cases."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.cases.config import Source
from sweep.cases.settings import read_options
from sweep.devices.spec import find_label
from sweep.model.calls import ALL_CALLS
from sweep.model.errors import BadInput, IncompleteRun
from sweep.model.files import expanded
from sweep.model.layers import with_layers
from sweep.model.line import needs_own_tensors
from sweep.model.text import counted
from sweep.model.twins import naming_its_fill
from sweep.runs.own_tensors import dtypes_to_try, npz_files, read_data, read_folder
from sweep.runs.request import Request, make_request, stored_devices
from sweep.store.failures import failures_in, joined
from sweep.store.folder import RunFolder
from sweep.store.results import RunResults, open_run

# For a failure that needs luck or an earlier call: how many cases before it run again, and how often.
_EARLIER_CASES, _REPEATS = 64, 32


def _lines_to_run(run: RunResults) -> tuple[list[str], int]:
    """The lines in the order of the plan, and how many of their cases failed only sometimes."""
    rows = run.source("case", "case_number", "layers", "failed", "unstable", "breaks_case", "calls")
    unstable = f"{rows} WHERE failed AND unstable"
    found = run.records(f"""
        SELECT "case", layers, bool_or(failed AND calls <> '') AS insisted FROM {rows} WHERE failed
            OR "case" IN (SELECT breaks_case FROM {unstable})
            OR case_number IN (SELECT case_number - unnest(range({_EARLIER_CASES} + 1)) FROM {unstable})
        GROUP BY ALL ORDER BY min(place)""")
    lines = [
        with_layers(
            naming_its_fill(row["case"]) + (f"  {ALL_CALLS}" if row["insisted"] else ""), row["layers"]
        )
        for row in found
    ]
    return lines, run.value(f"SELECT count(DISTINCT case_number) FROM {unstable}")


def request_failures(
    run: str | None, options: Mapping[str, Any], say: Callable[[str], None]
) -> Request | None:
    """A run on the devices that failed, judged as before unless `options` differ. None if none did."""
    if run is None or options.get("resume"):
        raise BadInput("--failed starts a new run from a finished one; write `sweep run FOLDER --failed`")
    folder = RunFolder(expanded(run))
    with open_run(folder) as results:
        manifest, failures, (lines, unstable) = results.manifest, failures_in(results), _lines_to_run(results)
    given = read_options(options)
    if not lines:
        if not manifest.complete:
            raise IncompleteRun(f"nothing has failed in {run}, but it is incomplete; see its manifest.json")
        return None
    judging = {name: value for name, value in vars(manifest.judging).items() if name != "baseline"}
    if unstable:
        say(f"{counted(unstable, 'case')} failed only sometimes, so earlier cases and repeats are added")
        judging |= {"repeat": max(judging["repeat"], _REPEATS), "jobs": 1}
    source = Source(f"{folder.path.absolute().name}-failed", "\n".join(lines))
    if needs_own_tensors(source.text) and (kept := manifest.config.path):
        if Path(kept).is_file():
            source = read_data(Path(kept), manifest.config.text).source(source.name, Path(kept))
        elif npz_files(Path(kept)):
            whole = read_folder(Path(kept), kept, dtypes_to_try(manifest.options)).source
            source = replace(whole, name=source.name, text=source.text)
    request = make_request(source, judging | given | {"baseline": None})
    if "devices" not in given:
        wanted = failures.keys() | (
            {find_label(given["baseline"], stored_devices(manifest))} if "baseline" in given else set()
        )
        devices = [spec for spec in stored_devices(manifest) if spec.label in wanted]
        request = replace(request, devices=devices, devices_named=True)
    rules = (
        request.rules if given.get("no_known") else [*dict.fromkeys([*manifest.known.rules, *request.rules])]
    )
    baseline = find_label(given["baseline"], request.devices) if "baseline" in given else None
    # A device under a new name, such as a corrected copy of a file, answers for all of them.
    for label in {spec.label for spec in request.devices} - {spec.label for spec in stored_devices(manifest)}:
        failures = joined(failures, *({label: cases} for cases in failures.values()))
    return replace(request, rules=rules, baseline=baseline, failed_before=failures)
