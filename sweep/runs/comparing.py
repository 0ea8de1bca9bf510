"""From the arguments of `sweep diff` to a comparison."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sweep.devices.spec import find_label
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.files import expanded
from sweep.runs.request import stored_devices
from sweep.store.comparison import Comparison, compare
from sweep.store.failures import NightState
from sweep.store.results import Results, open_results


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
        # An item with an equals sign is an option of the device before it.
        names = [
            name for text in devices for name in ([text] if text in labels else re.split(",(?![^,]*=)", text))
        ]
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


def _label(name: str, results: Results) -> str:
    with located(str(results.path)):
        if results.manifest:
            return find_label(name, stored_devices(results.manifest), "device")
        if name not in results.labels:
            raise BadInput(f"it has no device {quote(name)}; {suggest(name, results.labels)}")
    return name
