"""`sweep devices`"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import SweepError

if TYPE_CHECKING:
    from sweep.devices.spec import DeviceSpec
    from sweep.model.job import DeviceInfo


_FOOTER = (
    "The first value of an option is its default. Every device also takes name=LABEL, python=PATH",
    "and backward=own|decomposed|MODULE:FUNCTION|FILE.py:FUNCTION.",
    "Any other torch device, such as mps, and your own FILE.py are devices too.",
)


def devices(
    named: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="DEVICE", help="Try these, such as mps or my_kernel.py."),
    ] = None,
) -> Exit:
    """List the devices, or why they cannot run here."""
    from sweep.devices.base import Unavailable
    from sweep.devices.registry import named_back_ends
    from sweep.devices.spec import parse_devices
    from sweep.runner.local import LocalSite
    from sweep.runner.orders import LaneSetup
    from sweep.runner.pool import Pool

    specs, broken = parse_devices(named or []), []
    for name in [] if named else named_back_ends():
        try:
            specs += parse_devices([name])
        except Unavailable as error:
            broken += [f"{name}: not available: {error}", ""]
    with Pool(LocalSite(LaneSetup(specs, dict(os.environ)))) as pool:
        found = pool.probe()
    print_lines(line for spec in specs for line in _describe(spec, found[spec.label]))
    print_lines([*broken, *_FOOTER])
    return Exit.OK


def _describe(spec: "DeviceSpec", found: "DeviceInfo | SweepError") -> Iterator[str]:
    from sweep.model.text import format_table

    if isinstance(found, SweepError):
        yield f"{spec.label}: not available: {found}"
    else:
        yield f"{spec.label}: available on {found.platform}, {found.hardware}"
        yield "  " + ", ".join(f"{name} {version}" for name, version in found.versions.items())
    rows = [
        (
            "",
            f"{option.name}={'|'.join(option.choices)}{'|N' * option.counts}{'|NAME' * option.names}",
            option.help,
        )
        for option in spec.device_class.options
    ]
    yield from format_table(rows, left=(1, 2))
    yield ""
