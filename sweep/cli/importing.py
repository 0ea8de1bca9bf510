"""`sweep import`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.exits import Exit, show


def import_cases(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="An ONNX file, a oneDNN or MIOpen log, a benchdnn batch file or descriptor, a CSV, TSV, "
            ".xlsx or parquet table, a run or a config; - for standard input.",
        ),
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the lines to this new file.")] = None,
    deconv: options.Deconv = None,
    dim: options.Dim = None,
    around: options.Around = None,
    max_elements: options.MaxElements = None,
) -> Exit:
    """Print a case line for each distinct convolution in a model, log or table."""
    given = {name: value for name, value in locals().items() if name not in ("source", "out")}

    from sweep.api.importing import import_source, write_cases

    cases, notes = import_source(source, given)
    if out:
        write_cases(cases, out)
        notes.append(f"Wrote {out}")
    else:
        show(case.line for case in cases)
    show(notes, sys.stderr)
    return Exit.OK
