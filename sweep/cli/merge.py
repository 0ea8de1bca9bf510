"""`sweep merge`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.exits import Exit, show
from sweep.model.paths import expanded


def merge(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The folders of runs of the same cases.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the joined run goes.")],
    mixed_hardware: Annotated[
        bool, Option("--mixed-hardware", help="Join shards of a device that ran on different hardware.")
    ] = False,
    no_csv: options.NoCsv = None,
) -> Exit:
    """Join shards, or runs of different devices.

    Exits with 3 if a shard is missing or unfinished; the rest is joined all the same.
    """
    from sweep.report.summary import Summary
    from sweep.store import merge as merging
    from sweep.store.folder import RunFolder
    from sweep.store.results import open_results

    merging.merge(runs, RunFolder(expanded(out)), mixed_hardware, with_csv=not no_csv)
    with open_results(out) as results:
        show(Summary.of(results).lines())
        return Exit.of(complete=not results.problems, failed=False)
