"""`sweep night cases` and `sweep night keep`"""

from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli.terminal import Exit, print_lines
from sweep.model.files import expanded

State = Annotated[
    Path, Option(metavar="DIR", help="The folder that lasts from night to night; none at first.")
]


def cases(
    state: State,
    config: Annotated[
        str, Argument(metavar="CONFIG", help="The config that the new cases come from.")
    ] = "nightly",
    sample: Annotated[int, Option(metavar="N", min=0, help="How many new cases to take.")] = 2000,
    sample_seed: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Another for each night. Default: today's date, as 20261225."),
    ] = None,
) -> Exit:
    """Print tonight's new cases and those carried forward, for `sweep run --also`."""
    from sweep.runs.nights import extra_lines
    from sweep.store.failures import NightState

    seed = int(f"{date.today():%Y%m%d}") if sample_seed is None else sample_seed
    print_lines(extra_lines(config, NightState(expanded(state)), sample, seed))
    return Exit.OK


def keep(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder of tonight's whole run.")],
    state: State,
    accept: Annotated[
        bool,
        Option("--accept", help="Take a complete run as good even though it regressed or has fewer cases."),
    ] = False,
) -> Exit:
    """Carry a night's failing cases forward, and keep it as DIR/good if nothing regressed."""
    from sweep.runs.nights import keep_night
    from sweep.store.failures import NightState

    lines, is_a_part = keep_night(run, NightState(expanded(state)), accept)
    print_lines(lines)
    return Exit.of(complete=not is_a_part, failed=False)
