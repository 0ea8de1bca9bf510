"""The command that finds the release in which a case changed."""

from typing import Annotated

from typer import Argument, Option

from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import BadInput


def bisect(
    line: Annotated[
        list[str], Argument(metavar="LINE", help='A case, as in "conv2d size=8 kernel=3 stride=2".')
    ],
    devices: Annotated[
        list[str], Option("--device", "-d", metavar="DEVICE", help="One device, with its options.")
    ],
    package: Annotated[str, Option(metavar="NAME", help="The package whose releases are tried.")],
    good: Annotated[str, Option(metavar="VERSION", help="A release on which the case passes.")],
    bad: Annotated[
        str,
        Option(metavar="VERSION", help="One on which it fails. If it is the older one, the fix is found."),
    ],
    more: Annotated[
        list[str] | None,
        Option("--with", metavar="REQUIREMENT", help='Install this with every release, as in "numpy<2".'),
    ] = None,
    python: Annotated[
        str | None,
        Option(
            metavar="VERSION", help="The environments' Python, or its path. Default: the one that runs sweep."
        ),
    ] = None,
) -> Exit:
    """Find the release of a package that broke a case, or that fixed it.

    It exits with 0 when it names one release, and with 3 when it cannot.
    """
    try:
        import packaging  # noqa: F401
    except ImportError:
        raise BadInput(
            "bisect needs packaging and uv; install them with `pip install packaging uv`"
        ) from None
    from sweep.runs import bisect as bisection

    try:
        named = bisection.bisect(
            " ".join(line),
            devices,
            package,
            (good, bad),
            more or [],
            python,
            lambda text: print_lines([text]),
        )
    except KeyboardInterrupt as error:
        error.__notes__ = []  # there is nothing to resume
        raise
    return Exit.of(complete=named, failed=False)
