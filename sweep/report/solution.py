"""What a check of a module against its reference says."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sweep.model.solution import SolutionFacts
from sweep.model.text import counted, shorten
from sweep.store.findings import read_findings
from sweep.store.folder import RunFolder
from sweep.store.ledger import DeviceTally
from sweep.store.manifest import Manifest

_LONGEST_SYMPTOM = 300


def reason_of(facts: SolutionFacts, tally: DeviceTally) -> str:
    """The rest of the verdict's line."""
    taken, failed = tally.cases["taken"], tally.cases["failed"]
    parts = [f"{failed} of {counted(taken, 'input')}" if failed else counted(taken, "input")]
    parts.append(
        f"with the gradients of {facts.gradients}"
        if facts.has_gradients
        else f"forward only, as {facts.gradients}"
    )
    if facts.is_cut:
        parts.append(f"cut from {facts.given_shape} to {facts.largest_shape}")
    if facts.specialised:
        parts.append(f"specialised, as it refuses {counted(tally.cases['run'] - taken, 'other shape')}")
    return "; ".join([*parts, *facts.caveats])


def detail_lines(facts: SolutionFacts, folder: RunFolder, manifest: Manifest) -> Iterator[str]:
    if facts.uses_torch_convolution is not None:
        ran = "ran" if facts.uses_torch_convolution else "did not run"
        yield f"PyTorch's own convolution {ran} inside it."
    if facts.specialised:
        yield f"It refuses {facts.specialised}"
    for finding in read_findings(folder, manifest.labels):
        yield ""
        yield f"smallest  {facts.smallest}"
        yield f"symptom   {shorten(finding.symptom, _LONGEST_SYMPTOM)}"
        yield from (f"note      {note}" for note in finding.notes)
        if finding.tensor != "output":
            yield "note      If it is meant only for inference, give --set grads=none."
        yield f"repro     {shlex.join(['python', str(folder.path / finding.repro)])}"


def for_a_harness(folder: RunFolder, manifest: Manifest) -> dict[str, Any]:
    assert manifest.solution is not None
    finding = next(iter(read_findings(folder, manifest.labels)), None)
    found = {"symptom": finding and finding.symptom, "script": finding and str(folder.path / finding.repro)}
    return asdict(manifest.solution) | found | {"results": str(folder.path)}
