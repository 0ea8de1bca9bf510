"""A run on a whole model: its outputs on each device, then its convolutions one by one, then what is left."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sweep.devices.base import Absent, Unavailable
from sweep.devices.spec import DeviceSpec
from sweep.model.errors import BadInput, IncompleteRun, SweepError, located
from sweep.model.layers import layer_names
from sweep.model.network import NarrowDefault, Network
from sweep.model.notes import IN_THE_MODEL, Fact
from sweep.model.verdict import Blame, Status
from sweep.networks.layers import real_layers
from sweep.networks.onnx_file import OnnxFile
from sweep.networks.outputs import Failed, Outputs, ask, started, tracer_of
from sweep.networks.subject import OutOfReach, Subject
from sweep.runs.execution import Finished, Work, execute, run_chunks
from sweep.runs.manifest import check_same_cases
from sweep.runs.own_tensors import dtypes_to_try
from sweep.runs.progress import Progress
from sweep.runs.request import Request, make_request

_BLIND = "rounding in its dtype can change its outputs so much that only its layers are judged"
_CHECK_THE_LAYERS = "leave the device out, or check the layers alone with `sweep import MODEL --out FILE`"


@contextmanager
def traced(subject: Subject) -> Iterator[Outputs]:
    with ExitStack() as stack:
        try:
            tracer = stack.enter_context(started(tracer_of(subject)))
            with located(subject.name):
                found = ask(tracer, subject.trace)
        except (Absent, Failed) as error:
            reason = f"{subject.tracer} cannot run it: {error}"
            raise (OutOfReach if isinstance(subject, OnnxFile) else IncompleteRun)(reason) from None
        tracer.stop()
        yield Outputs(subject, found, tracer)


def compare_on_devices(
    subject: Subject, given: Mapping[str, Any], progress: bool, pinned: Collection[str] = ()
) -> tuple[Request, Finished]:
    """`pinned` are the narrow defaults that the caller has switched off."""
    dtypes = dtypes_to_try(given)
    with traced(subject) as outputs:
        config, network = real_layers(subject, outputs.traced, dtypes)
        check_same_cases(request := make_request(config, given))
        specs: dict[str, DeviceSpec] = {}
        for spec in request.devices:
            if progress:
                Progress(progress).say(f"running {subject.name} on {spec.label}")
            for variant in _run_whole(spec, outputs, network, pinned, specs):
                specs.setdefault(variant.label, variant)
        network.outputs.extend(outputs.diffs)
        if request.stored and request.stored.network:
            network.defaults[:] = request.stored.network.defaults
        if outputs.is_blind:
            network.caveats.append(_BLIND)
        request = replace(request, devices=list(specs.values()), network=network)
        return request, execute(request, progress, fill=partial(_fill, outputs))


def _run_whole(
    spec: DeviceSpec, outputs: Outputs, network: Network, pinned: Collection[str], done: Collection[str]
) -> list[DeviceSpec]:
    """A device with a narrow default becomes two: as it is deployed, and with its precision pinned."""
    variants = [spec]
    # If the device does not start, the run says so.
    with suppress(Unavailable, BadInput), started(spec) as process:
        assert process.info is not None
        precision = process.info.narrow_default
        if precision and precision not in pinned and (both := _deployed_and_pinned(spec)):
            variants, cure = both, spec.device_class.how_to_pin
            network.defaults.append(NarrowDefault(spec.label, both[1].label, precision, cure))
        for variant in (one for one in variants if one.label not in done):
            try:
                with process.acting_as(variant):
                    if not outputs.run_on(process):
                        network.not_whole.append(variant.label)
            except Failed as error:
                network.problems.append(
                    f"{variant.label} cannot run the model ({error}); {_CHECK_THE_LAYERS}"
                )
                break
    return variants


def _deployed_and_pinned(spec: DeviceSpec) -> list[DeviceSpec]:
    """Empty if the user has chosen a precision."""
    option = spec.device_class.as_deployed
    key = option.partition("=")[0]
    if f",{key}=" in spec.argument:
        return []
    default = next(one.default for one in spec.device_class.options if one.name == key)
    return [
        replace(spec.with_option(option), argument=f"{spec.argument},{option}"),
        replace(spec, label=f"{spec.label},{key}={default}", argument=f"{spec.argument},{key}={default}"),
    ]


def _fill(outputs: Outputs, work: Work) -> bool:
    """The layers, and then the differences in the outputs that they leave unexplained."""
    if not run_chunks(work):
        return False
    network = work.request.network
    assert network is not None
    with work.open_journal() as journal:
        columns = ["device", "case_id", "layers", "failed", "known", "status", "relative_error"]
        rows = [row for table in journal.tables(0) for row in table.select(columns).to_pylist()]
        narrow = {one.device for one in network.defaults}
        for spec in (one for one in work.request.devices if one.label not in narrow):
            own = [row for row in rows if row["device"] == spec.label]
            errors = [row["relative_error"] or 0 for row in own if row["status"] == Status.IMPRECISE]
            leeway = max(1, max(errors, default=0) / outputs.noise)
            is_explained = any(row["failed"] or row["known"] for row in own)
            if outputs.excess.get(spec.label, 0) > leeway and not is_explained:
                if isinstance(left := _what_is_left(outputs, spec, leeway, own), Blame):
                    journal.blame([left])
                else:
                    network.problems.append(left)
    work.save(network=network)
    return True


def _what_is_left(
    outputs: Outputs, spec: DeviceSpec, leeway: float, rows: Sequence[Mapping[str, Any]]
) -> Blame | str:
    """A convolution to blame, or else a problem in words."""
    try:
        place = outputs.first_parting(spec, leeway)
    except SweepError:
        place = None
    if place and (row := next((row for row in rows if place.layer in layer_names(row["layers"])), None)):
        shapes = [one.remark for one in outputs.diffs if one.device == spec.label and "shape" in one.remark]
        note = Fact.IN_THE_MODEL(more=f"; the model's output has {shapes[0]}" if shapes else "")
        return Blame(row["case_id"], spec.label, Status.WRONG, note, IN_THE_MODEL)
    where = f"it first parts from the reference at {place.words}" if place else "it does not show where"
    return f"the outputs of {spec.label} differ by more than its convolutions explain; {where}"
