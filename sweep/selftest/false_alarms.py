"""Running the controls, which are correct, to see whether the judge calls any of them a bug."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.judge.verdict import fails
from sweep.model.case import Case
from sweep.model.errors import IncompleteRun
from sweep.model.job import DeviceInfo
from sweep.model.line import parse_line
from sweep.model.notes import ACCEPTABLE_CAUSES, WINOGRAD
from sweep.model.text import counted, format_table
from sweep.model.verdict import Status, Verdict
from sweep.runner.chunks import Chunk
from sweep.runner.further import Slice
from sweep.runner.orders import DeviceStates
from sweep.runner.pool import Pool
from sweep.selftest.controls import CONTROLS, Control

# A config has few cases that a control takes, so the controls have their own.
_LAYERS = (
    "conv2d batch=2 in_channels=16 out_channels=8 size=13x11 padding=1 bias=true",
    "conv_transpose2d batch=2 in_channels=4 out_channels=6 size=7x10 fill=normal",
    "conv2d batch=3 in_channels=8 out_channels=7 size=9 bias=true fill=model",
    "conv2d batch=3 in_channels=8 out_channels=12 size=10 padding=2 groups=4 fill=nonfinite",
)


@dataclass
class ControlResult:
    """What the judge made of one control."""

    name: str
    rows: list[Verdict] = field(default_factory=list)
    false_alarms: list[Verdict] = field(default_factory=list)


def cases_for(control: Control) -> list[Case]:
    keys = [f"kernel={side} dtype={control.dtype}" for side in control.kernels]
    return [parse_line(f"{layer} {more}") for layer in _LAYERS for more in keys]


def is_false_alarm(row: Verdict, control: Control, info: DeviceInfo) -> bool:
    """A finding that names what the algorithm really does is none, and neither is what --strict asks for."""
    is_named = row.cause == (WINOGRAD if row.status is Status.IMPRECISE else control.finding or None)
    return row.status is Status.UNSUPPORTED or (
        fails(row.status, row.case.dtype, info, False) and not is_named
    )


def try_controls(pool: Pool, spec: DeviceSpec, info: DeviceInfo) -> list[ControlResult]:
    """Each takes the place of the pool's one device."""
    controls = [ControlResult(name) for name in CONTROLS]
    for narrow in (False, True):
        own = replace(info, narrow_float32=narrow)
        chunks = [
            Chunk(number, cases_for(control), stand_in=_standing_in(name, spec), further=_slice_for(control))
            for number, (name, control) in enumerate(CONTROLS.items())
            if control.narrow == narrow
        ]
        for result in pool.run(chunks, DeviceStates({spec.label: own}, spec.label)):
            if result.lost:
                raise IncompleteRun(f"the correct kernels stopped running: {result.lost[spec.label]}")
            one = controls[result.index]
            one.rows = result.rows
            one.false_alarms = [row for row in one.rows if is_false_alarm(row, CONTROLS[one.name], own)]
    return controls


def _slice_for(control: Control) -> Slice:
    return Slice(insisted={case.line for case in cases_for(control)} if control.habit else ())


def _standing_in(name: str, spec: DeviceSpec) -> DeviceSpec:
    return replace(parse_devices([f"control:{name}"])[0], label=spec.label)


def control_lines(controls: Sequence[ControlResult]) -> Iterator[str]:
    yield "Correct kernels, which round or use memory as real ones do:"
    rows = [("", one.name, _outcome(one), CONTROLS[one.name].description) for one in controls]
    yield from format_table(rows, left=range(4))
    if failed := [(one.name, one.false_alarms[0]) for one in controls if one.false_alarms]:
        yield from ("", "Wrongly failed, with the first case:")
        for name, row in failed:
            yield from (f"  {name}: {row.case}", f"    {row.tensor} {row.status}: {row.message}")


def _outcome(result: ControlResult) -> str:
    if result.false_alarms:
        return f"{counted(len(result.false_alarms), 'tensor')} wrongly failed"
    needed = [cause for cause in ACCEPTABLE_CAUSES if any(r.failed and r.cause == cause for r in result.rows)]
    return " ".join(["passes", *(f"with --known {cause}" for cause in needed)])
