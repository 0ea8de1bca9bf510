"""Running an ONNX model once, to learn what shape inference cannot. A child process does, as it may crash."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sweep.cases.importers.imported import Skip
from sweep.cases.importers.onnx_functions import inlined
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.files import expanded
from sweep.model.text import one_line, shorten

_SECONDS = 600


def sample_shapes(name: str, graph: Any, inputs: Sequence[str]) -> dict[str, tuple[int, ...]]:
    with located(f"--input {name}"):
        try:
            with np.load(expanded(name), allow_pickle=False) as file:
                shapes = {key: file[key].shape for key in file}
        except Exception as error:
            cause = getattr(error, "strerror", None) or "it is no .npz file of arrays"
            raise BadInput(
                f"{cause}; save the inputs with numpy.savez(FILE, {inputs[0] if inputs else 'x'}=...)"
            ) from None
        for key in shapes.keys() - set(inputs):
            raise BadInput(f"the model has no input {quote(key)}; {suggest(key, inputs)}")
        for value in (
            one for one in graph.input if one.name in shapes and one.type.tensor_type.HasField("shape")
        ):
            fixed, shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim], shapes[value.name]
            if len(fixed) != len(shape) or any(0 < own != n for own, n in zip(fixed, shape, strict=True)):
                wanted = [n if n > 0 else "any" for n in fixed]
                raise BadInput(
                    f"{quote(value.name)} has shape {list(shape)}, and the model takes {wanted}; save it so"
                )
    return shapes


def run_once(
    path: Path, inputs: Mapping[str, Any], sample: str | None, shapes_of: list[str], values_of: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The shapes and the values that were asked for, by name. Skip says why there are none."""
    order = json.dumps([str(path), inputs, sample and str(expanded(sample)), shapes_of, values_of])
    search = os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": search, "ORT_DISABLE_TELEMETRY": "1"}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=order,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Skip(f"a run of the model took over {_SECONDS} s; use a smaller --dim") from None
    if done.returncode:
        last = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
        if "No module named 'onnxruntime'" in last:
            raise Skip("running the model needs `pip install onnxruntime`")
        raise Skip(f"the model did not run ({shorten(one_line(last), 300)}); give it inputs with --input")
    shapes, values = json.loads(done.stdout.splitlines()[-1])
    return shapes, values


def _run(
    path: str, inputs: Mapping[str, Any], sample: str | None, shapes_of: list[str], values_of: list[str]
) -> Any:
    import onnx
    import onnxruntime as ort

    model, _ = inlined(onnx.load_model(path, "protobuf", load_external_data=False))
    graph, asked = (
        model.graph,
        [("Shape", name) for name in shapes_of] + [("Identity", name) for name in values_of],
    )
    graph.ClearField("output")
    graph.ClearField("value_info")
    for op, name in asked:
        graph.node.append(onnx.helper.make_node(op, [name], [f"{op} of {name}"]))
        graph.output.add().name = f"{op} of {name}"
    feed = dict(np.load(sample)) if sample else {}
    # Ones are valid as indices and as scales. A length is that of the longest axis of a sequence.
    length = max((shape[1] for shape in inputs.values() if shape and len(shape) > 1), default=1)
    for value in (one for one in graph.input if one.name in inputs):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        is_a_length = "len" in value.name.lower() and dtype.kind == "i"
        feed[value.name] = feed.get(
            value.name, np.full(inputs[value.name] or (), length if is_a_length else 1)
        ).astype(dtype)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(Path(path).parent)
    )
    # A model may draw its lengths at random, and must give the same cases each time.
    ort.set_seed(0)
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    answers = iter(one.tolist() for one in session.run(None, feed))
    return [{name: next(answers) for name in names} for names in (shapes_of, values_of)]


if __name__ == "__main__":
    print(json.dumps(_run(*json.load(sys.stdin))))
