"""Runs on an ONNX file, and the real tensors of any stored run."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.cases.importers.recognise import is_onnx
from sweep.cases.settings import read_options
from sweep.judge.operands import OperandSource, make_job
from sweep.model.errors import BadInput
from sweep.model.files import expanded, is_a_file
from sweep.model.line import needs_own_tensors
from sweep.model.network import Network
from sweep.networks.comparison import compare_on_devices, traced
from sweep.networks.layers import ON_SHAPES, real_layers
from sweep.networks.onnx_file import OnnxFile
from sweep.networks.subject import OutOfReach
from sweep.runs.execution import Finished, execute
from sweep.runs.own_tensors import OwnFiles, dtypes_to_try, read_folder
from sweep.runs.request import make_request
from sweep.store.folder import RunFolder
from sweep.store.manifest import Manifest

SCRATCH = "sweep-model-"
# With these the user asks for other cases than the model's own, or for another machine.
_ONLY_FOR_SHAPES = ("around", "max_elements", "ray", "shard")


def run_if_a_model(
    config: object, options: Mapping[str, Any], progress: bool, failed: bool = False
) -> Finished | None:
    """Returns None unless the config is an ONNX file, or a run on a model to be resumed or repeated."""
    if not isinstance(config, str | None):
        return None
    given = read_options(options)
    name = config or given.get("out", "")
    if (failed or given.get("resume")) and (folder := RunFolder(expanded(name))).manifest.is_file():
        stored = folder.read_manifest()
        if not (stored.solution or (stored.network and stored.network.data)):
            return None
        name, given = str(_file_of(stored)), stored.options | given | ({} if failed else {"out": name})
    elif failed or not (config and is_a_file(config) and is_onnx(expanded(config))):
        return None
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as scratch:
        try:
            asked = [f"--{option.replace('_', '-')}" for option in _ONLY_FOR_SHAPES if given.get(option)]
            asked += [f"--set {key}" for key in given.get("set", {}) if key != "dtype"]
            if asked:
                raise OutOfReach(f"{asked[0]} was given")
            return compare_on_devices(_onnx_file(name, given, Path(scratch)), given, progress)[1]
        except OutOfReach as why:
            request = make_request(name, given)
            count = request.config.imported["problems"]
            return execute(replace(request, network=Network("", count, [f"{ON_SHAPES}, as {why}"])), progress)


def _onnx_file(name: str, given: dict[str, Any], scratch: Path) -> OnnxFile:
    if sample := given.get("input"):
        given["input"] = str(expanded(sample).absolute())  # `explain` may run in another folder
    return OnnxFile(name, scratch, expanded(name).absolute(), given.get("input"), given.get("dim", []))


def _file_of(manifest: Manifest) -> Path:
    if manifest.solution:
        raise BadInput(
            "this run is a check of a module, which `sweep show` explains; to repeat it, check it again"
        )
    if not manifest.config.path:
        raise BadInput(
            "a run keeps none of your tensors; for a module, call explain() on what sweep.compare returns"
        )
    if not (path := Path(manifest.config.path)).exists():
        raise BadInput(f"a run keeps none of your tensors, and {path} is gone; put it back there")
    return path


@contextmanager
def tensors_of(manifest: Manifest) -> Iterator[OperandSource]:
    """The operands of a stored run. A model is run again for them."""
    if not needs_own_tensors(manifest.config.text):
        yield make_job
        return
    path, dtypes = _file_of(manifest), dtypes_to_try(manifest.options)
    if path.is_file() and not manifest.network:
        yield OwnFiles({manifest.config.text: path})
        return
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as scratch:
        if path.is_dir():
            config = read_folder(path, str(path), dtypes)
        else:
            subject = _onnx_file(str(path), manifest.options, Path(scratch))
            with traced(subject) as outputs:
                config = real_layers(subject, outputs.traced, dtypes)[0]
        lines = (text.partition("#")[0].strip() for text in manifest.config.text.split("\n"))
        if any(needs_own_tensors(line) and line not in config.source.files for line in lines):
            raise BadInput(f"the tensors of {path} have changed since the run; start a new run")
        yield OwnFiles(config.source.files)
