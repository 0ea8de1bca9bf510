"""The command `hunt`."""

from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import BadInput


@options.takes("out", "jobs", "ray", "no_csv", "timeout", "strict", "known")
def hunt(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="With --resume: the folder of a hunt that was stopped.")
    ] = None,
    devices: Annotated[
        list[str] | None,
        Option(
            "--device", "-d", metavar="DEVICE", help="The device to hunt on, as in openvino or cpu,isa=avx2."
        ),
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="How long to draw cases, in all. Default: 10.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="Default: a new one, which the run keeps.")
    ] = None,
    *,
    given: options.Given,
    no_known: Annotated[
        bool | None, Option("--no-known", help="Take the libraries' known bugs for new ones.")
    ] = None,
    resume: Annotated[bool | None, Option("--resume", help="Go on with a hunt that was stopped.")] = None,
) -> Exit:
    """Look for new bugs, with no config, for as long as it is given."""
    out = given["out"]
    given |= {"devices": devices, "no_known": no_known, "resume": resume, "out": run or out}
    if run and (out or not resume):
        raise BadInput(f"a hunt takes no config; to go on with one, write `sweep hunt {run} --resume`")
    if resume and not (run or out):
        raise BadInput("--resume needs the hunt's folder; write `sweep hunt FOLDER --resume`")

    from sweep.hunt import hunt as hunting
    from sweep.report.findings import findings_lines
    from sweep.report.summary import summary_of_a_run
    from sweep.runner.memory import collect_garbage_rarely

    collect_garbage_rarely()
    finished, explanation = hunting.hunt(minutes, seed, given)
    manifest, folder = finished.manifest, finished.folder
    print_lines(summary_of_a_run(folder, manifest, finished.tallies))
    if explanation.findings:
        print_lines(
            ["", *findings_lines(folder, explanation.findings, explanation.cases, []), *explanation.problems]
        )
    return Exit.of(manifest.complete, finished.failed)
