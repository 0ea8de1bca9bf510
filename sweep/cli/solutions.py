"""The command `check`."""

import json
from enum import Enum
from typing import Annotated, Any

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import BadInput, SweepError
from sweep.model.text import format_table, one_line, shorten

_EXITS = {
    "PASSED": Exit.OK,
    "FAILED": Exit.FAILED,
    "BAD INPUT": Exit.BAD_INPUT,
    "INCOMPLETE": Exit.INCOMPLETE,
}


class Formats(Enum):
    table = "table"
    json = "json"


@options.takes("out", "set", "max_elements", "timeout", "atol", "rtol", "strict", "no_csv")
def check(
    problem: Annotated[
        str,
        Argument(
            metavar="PROBLEM", help="A file with Model, get_init_inputs and get_inputs, or a folder of them."
        ),
    ],
    solutions: Annotated[
        list[str], Argument(metavar="SOLUTION...", help="Files with ModelNew, or folders of them.")
    ],
    device: Annotated[
        str | None,
        Option("--device", "-d", metavar="DEVICE", help="Default: cuda if there is a GPU, else cpu."),
    ] = None,
    *,
    given: options.Given,
    format: Annotated[Formats, Option(help="Text for people, or JSON for a harness.")] = Formats.table,
) -> Exit:
    """Check modules against their reference, in the format of KernelBench."""
    from sweep.report.solution import for_a_harness
    from sweep.report.summary import summary_of_a_run
    from sweep.runs.progress import Progress
    from sweep.solutions.files import check_files, pairs_of

    pairs, display = pairs_of(problem, solutions), Progress(True)
    is_alone = len(pairs) == 1 and format is Formats.table
    records: list[dict[str, Any]] = []
    for pair, done in zip(pairs, check_files(pairs, {**given, "devices": device}), strict=True):
        record = {"problem": pair.problem, "solution": pair.name}
        if isinstance(done, SweepError):
            if is_alone:
                raise done
            word, reason, more = "BAD INPUT" if isinstance(done, BadInput) else "INCOMPLETE", str(done), {}
        else:
            lines = summary_of_a_run(done.folder, done.manifest, done.tallies)
            print_lines(lines if is_alone else [])
            (word, _, reason), more = lines[1].partition(": "), for_a_harness(done.folder, done.manifest)
        records.append(record | {"verdict": word, "reason": reason} | more)
        if len(pairs) > 1:
            display.say(f"{len(records)} of {len(pairs)}: {pair.name}: {word}")
    if format is Formats.json:
        print_lines([json.dumps(records, indent=2)])
    elif not is_alone:
        header = ["solution", "verdict", "gradients", "shapes", "torch's conv", "results, or what is wrong"]
        print_lines(format_table([header, *map(_row, records)], left=range(len(header))))
    return max(_EXITS[one["verdict"]] for one in records)


def _row(one: dict[str, Any]) -> list[str]:
    if "results" not in one:
        return [one["solution"], one["verdict"], "", "", "", shorten(one_line(one["reason"]), 300)]
    shapes = ["specialised" if one["specialised"] else "any"]
    if one["given_shape"] != one["largest_shape"]:
        shapes.append("cut")
    uses = {True: "ran", False: "no", None: ""}[one["uses_torch_convolution"]]
    last = "; ".join(
        [one["results"], *filter(None, [one["smallest"] and f"fails on {one['smallest']}"]), *one["caveats"]]
    )
    return [
        one["solution"],
        one["verdict"],
        "checked" if one["has_gradients"] else "none",
        ", ".join(shapes),
        uses,
        last,
    ]
