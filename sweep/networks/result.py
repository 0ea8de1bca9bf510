"""`sweep.compare`, and what it returns."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from sweep.cases.settings import read_options
from sweep.judge.operands import OperandSource
from sweep.model.errors import BadInput
from sweep.networks.comparison import compare_on_devices
from sweep.networks.files import SCRATCH, tensors_of
from sweep.networks.torch_module import TorchModule
from sweep.report.findings import findings_lines
from sweep.report.summary import summary_of_a_run
from sweep.runs.execution import Finished
from sweep.runs.own_tensors import OwnFiles, dtypes_to_try
from sweep.triage.explain import Effort, explain


class Comparison:
    """It prints as the run's summary. `rows` is the dataframe, and `path` the run's folder."""

    def __init__(self, finished: Finished, rows: Any, tensors: OperandSource | None = None) -> None:
        self.rows, self.path = rows, finished.folder.path
        self.passed = finished.manifest.complete and not finished.failed
        self._finished, self._tensors = finished, tensors
        self._text = "\n".join(summary_of_a_run(finished.folder, finished.manifest, finished.tallies))

    def __repr__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        """Without this, `assert sweep.compare(...)` could never fail."""
        return self.passed

    def explain(self, budget: float = Effort.seconds) -> str:
        """Does what `sweep explain` does, and returns what that prints."""
        folder, manifest = self._finished.folder, self._finished.manifest
        source: AbstractContextManager[OperandSource] = (
            nullcontext(self._tensors) if self._tensors else tensors_of(manifest)
        )
        with source as tensors:
            found = explain(folder, manifest.labels, Effort(budget), lambda _: None, tensors=tensors)
        return "\n".join(findings_lines(folder, found.findings, found.cases, manifest.labels))


def compare_a_module(
    module: Any,
    inputs: Any,
    backward: Any,
    options: Mapping[str, Any],
    progress: bool,
    caller: Mapping[str, Any],
) -> tuple[Finished, OperandSource]:
    """The module's tensors stay in a private folder for as long as the source that is returned lives."""
    torch, given = sys.modules.get("torch"), read_options(options)
    if not (torch and isinstance(module, torch.nn.Module)):
        raise BadInput(
            f"the model is a {type(module).__name__}; give a torch.nn.Module or an ONNX file's path"
        )
    if inputs is None:
        raise BadInput("the module has no inputs; write sweep.compare(model, (x,))")
    if len(dtypes := dtypes_to_try(given)) > 1:
        raise BadInput("a module runs in one dtype at a time; set just one")
    places = [place for place in ("cuda", "cpu") if torch.is_autocast_enabled(place)]
    autocast = str(torch.get_autocast_dtype(places[0])).removeprefix("torch.") if places else ""
    pinned = () if torch.backends.cudnn.conv.fp32_precision == "tf32" else ("TF32",)
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH))
    subject = TorchModule(type(module).__name__, scratch, autocast, *dtypes)
    try:
        subject.store(module, inputs, backward, caller)
        request, finished = compare_on_devices(subject, given, progress, pinned)
    except BaseException:
        shutil.rmtree(scratch)
        raise
    tensors = OwnFiles(request.config.source.files)
    remove = weakref.finalize(tensors, shutil.rmtree, scratch, ignore_errors=True)
    if not finished.failed:
        remove()
    return finished, tensors
