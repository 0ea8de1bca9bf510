"""The `sweep` command."""

import sys
from contextlib import nullcontext
from typing import Annotated

import typer

import sweep
from sweep.cli import nights
from sweep.cli.bisect import bisect
from sweep.cli.cases import import_cases, plan
from sweep.cli.checking import case, explain, run
from sweep.cli.devices import devices, selftest
from sweep.cli.hunt import hunt
from sweep.cli.results import diff, merge, report, show
from sweep.cli.solutions import check
from sweep.cli.terminal import Exit, discard, prepare_streams, unwritten, with_exit_codes
from sweep.cli.watch import watched

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 nothing failed, 1 something failed, 2 bad input, 3 incomplete, 130 interrupted.",
)


for command in (run, check, hunt, plan, case, explain, bisect, show, report, diff, merge, devices, selftest):
    app.command()(with_exit_codes(command))
app.command("import")(with_exit_codes(import_cases))
app.command()(with_exit_codes(nights.history))
_night = typer.Typer(no_args_is_help=True, help="Run a nightly job, whole or in steps.")
for command in (nights.run, nights.cases, nights.finish, nights.keep):
    _night.command()(with_exit_codes(command))
app.add_typer(_night, name="night")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sweep {sweep.__version__}", flush=True)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find where a device computes convolutions wrongly."""


def main() -> None:
    prepare_streams()
    try:
        with watched() if "--in-process" in sys.argv else nullcontext():
            app(prog_name="sweep")
    except OSError as error:  # only the help and the version are printed outside a command
        discard(sys.stdout.fileno())
        print(f"error: {unwritten(error)}", file=sys.stderr)
        sys.exit(Exit.INCOMPLETE)
