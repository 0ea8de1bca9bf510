"""The commands that list cases and run nothing: `plan` and `import`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.layers import with_layers


@options.takes(*options.SAMPLING, "also", "shard", *options.IMPORTING)
def plan(
    config: options.Config = None,
    *,
    given: options.Given,
    list_cases: Annotated[bool, Option("--list", help="Print only the case lines.")] = False,
) -> Exit:
    """Count a config's cases without running them."""
    from sweep.cases.loading import make_plan
    from sweep.report.plan import plan_lines

    name, _, cases = make_plan(options.config_of(config), given)
    print_lines((case.line for case in cases) if list_cases else plan_lines(name, cases.census, cases.shard))
    return Exit.OK


@options.takes(*options.IMPORTING)
def import_cases(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="An ONNX file, a oneDNN or MIOpen log, a benchdnn batch file or descriptor, a cuDNN error, "
            "HLO or StableHLO text, a torch.profiler trace, a CSV, TSV, "
            ".xlsx or parquet table, a run or a config; - for standard input.",
        ),
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the lines to this new file.")] = None,
    *,
    given: options.Given,
    layers: Annotated[
        bool, Option("--layers", help="Name each case's layers in a comment, which a run reads.")
    ] = False,
) -> Exit:
    """Print a case line for each distinct convolution in a model, log or table."""
    from sweep.cases.loading import import_source, write_cases

    cases, notes = import_source(source, given)
    lines = [with_layers(case.line, names if layers else "") for case, names in cases.items()]
    if out:
        write_cases(lines, out)
        notes.append(f"Wrote {out}")
    else:
        print_lines(lines)
    print_lines(notes, sys.stderr)
    return Exit.OK
