"""A model's convolutions as a config, on their real tensors as far as those can be had."""

from collections.abc import Sequence
from dataclasses import replace

from sweep.cases.config import Config, Source
from sweep.cases.importers.imported import Imported
from sweep.cases.importers.onnx_model import read_onnx
from sweep.devices.registry import DEFAULT_DEVICES
from sweep.model.errors import BadInput, located
from sweep.model.layers import layers_text, with_layers
from sweep.model.network import Network
from sweep.model.text import counted
from sweep.networks.onnx_file import OnnxFile
from sweep.networks.subject import Subject, Traced
from sweep.runs.own_tensors import read_folder

ON_SHAPES = "checked only on made-up weights and data"
_IN_A_BODY = "their tensors lie in a loop, a branch or a function"


def real_layers(subject: Subject, traced: Traced, dtypes: Sequence[str]) -> tuple[Config, Network]:
    path = subject.path if isinstance(subject, OnnxFile) else None
    config = read_folder(subject.layers, subject.name, dtypes, of_a_model=True)
    config = replace(config, source=replace(config.source, path=path), notes=[*traced.notes, *config.notes])
    config.options["default_devices"] = list(dict.fromkeys([subject.tracer, *DEFAULT_DEVICES]))
    count, data = config.imported["problems"], f"its own weights and {traced.input_words}"
    if path and dtypes:
        config.notes.append("--set dtype applies to its layers; the whole file ran in its own dtypes.")
    network = Network(data, count, reference=traced.reference_words)
    if isinstance(subject, OnnxFile) and traced.has_hidden_layers:
        hidden = _hidden_layers(subject, dtypes)
        counts = {key: n + hidden.imported[key] for key, n in config.imported.items()}
        source = replace(config.source, text=f"{config.source.text}\n{hidden.source.text}")
        notes, cases = [*config.notes, *hidden.notes], [*config.cases, *hidden.cases]
        config = replace(config, source=source, cases=cases, notes=notes, imported=counts)
        on_shapes = hidden.imported["problems"] - hidden.imported["skipped"]
        network = replace(network, convolutions=counts["problems"])
        if on_shapes:
            network.caveats.append(f"{counted(on_shapes, 'convolution')} {ON_SHAPES}, as {_IN_A_BODY}")
    if not config.cases:
        raise BadInput(
            "\n".join([f"{subject.name}: it runs no convolution that can be checked", *config.notes])
        )
    return config, network


def _hidden_layers(subject: OnnxFile, dtypes: Sequence[str]) -> Config:
    with located(subject.name):
        read_onnx(subject.path, (), str(subject.inputs), imported := Imported(), only_hidden=True)
    cases = {
        replace(case, dtype=case.dtype if case.is_quantized else dtype): layers_text(names)
        for case, names in imported.cases.items()
        for dtype in dtypes or [case.dtype]
    }
    source = Source(subject.name, "\n".join(with_layers(case.line, names) for case, names in cases.items()))
    imported.remarks.clear()
    return Config(source, list(cases), notes=imported.notes(), imported=imported.counts())
