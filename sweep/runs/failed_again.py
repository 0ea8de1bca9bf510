"""`sweep run RUN --failed`: a new run of an old one's failing cases."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from sweep.cases.config import Source
from sweep.cases.settings import read_options
from sweep.devices.spec import find_label
from sweep.known.rules import stored_rules
from sweep.model.errors import BadInput, IncompleteRun
from sweep.model.files import expanded
from sweep.model.layers import with_layers
from sweep.model.line import needs_own_tensors
from sweep.model.text import counted
from sweep.model.twins import naming_its_fill
from sweep.runs.own_tensors import npz_files, read_folder
from sweep.runs.request import Request, make_request, stored_devices
from sweep.store.audit import audit_run
from sweep.store.failures import failures_in, joined
from sweep.store.folder import RunFolder


def request_failures(
    run: str | None, options: Mapping[str, Any], say: Callable[[str], None]
) -> Request | None:
    """On the devices that failed, judged as before unless `options` say otherwise. None if nothing failed."""
    if run is None or options.get("resume"):
        raise BadInput("--failed starts a new run from a finished one; write `sweep run FOLDER --failed`")
    folder = RunFolder(expanded(run))
    manifest, given = folder.read_manifest(), read_options(options)
    audit_run(folder.path, folder.tables, manifest)
    lines: dict[str, None] = {}
    failures, unstable = failures_in(folder.tables), set()
    for table in folder.tables(["case", "layers", "failed", "unstable"]):
        failed = table.filter(pc.field("failed"))
        cases = map(naming_its_fill, failed["case"].to_pylist())
        lines.update(dict.fromkeys(map(with_layers, cases, failed["layers"].to_pylist())))
        unstable.update(failed.filter(pc.field("unstable"))["case"].to_pylist())
    if not lines:
        if not manifest["complete"]:
            raise IncompleteRun(f"nothing has failed in {run}, but it is incomplete; see its manifest.json")
        return None
    if unstable:
        say(f"{counted(len(unstable), 'case')} failed only sometimes or in company: a pass proves little")

    judging = {name: value for name, value in manifest["judging"].items() if name != "baseline"}
    source = Source(f"{folder.path.absolute().name}-failed", "\n".join(lines))
    if needs_own_tensors(source.text) and (kept := manifest["config"]["path"]) and npz_files(Path(kept)):
        source = replace(read_folder(Path(kept), kept).source, name=source.name, text=source.text)
    request = make_request(source, judging | given | {"baseline": None})
    if "devices" not in given:
        wanted = failures.keys() | (
            {find_label(given["baseline"], stored_devices(manifest))} if "baseline" in given else set()
        )
        devices = [spec for spec in stored_devices(manifest) if spec.label in wanted]
        request = replace(request, devices=devices, devices_named=True)
    rules = (
        request.rules
        if given.get("no_known")
        else [*dict.fromkeys([*stored_rules(manifest), *request.rules])]
    )
    baseline = find_label(given["baseline"], request.devices) if "baseline" in given else None
    # A device under a new name, such as a corrected copy of a file, answers for all of them.
    for label in {spec.label for spec in request.devices} - {spec.label for spec in stored_devices(manifest)}:
        failures = joined(failures, *({label: cases} for cases in failures.values()))
    return replace(request, rules=rules, baseline=baseline, failed_before=failures)
