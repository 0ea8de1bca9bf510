"""`sweep explain`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli.exits import Exit, show
from sweep.model.errors import BadInput
from sweep.model.paths import expanded


def explain(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder of a run.")],
    devices: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="DEVICE", help="Only this one of the run's devices. Default: all."),
    ] = None,
    budget: Annotated[
        float, Option(metavar="SECONDS", help="The time for shrinking one failure and finding its rule.")
    ] = 30,
    limit: Annotated[
        int,
        Option(
            metavar="N", min=0, help="How many failures are tried on each device. The rows explain the rest."
        ),
    ] = 20,
    with_known: Annotated[bool, Option("--with-known", help="Explain the known failures too.")] = False,
) -> Exit:
    """Turn a run's failures into findings, each with a rule, a smallest case and a repro script."""
    from sweep.api import explanation
    from sweep.api.progress import Progress
    from sweep.api.stored import stored_devices
    from sweep.devices.spec import find_label
    from sweep.report.findings import findings_lines
    from sweep.store.folder import RunFolder

    if not 0 < budget < float("inf"):
        raise BadInput(f"--budget {budget}: use a number of seconds above 0")
    folder = RunFolder(expanded(run))
    specs = stored_devices(folder.read_manifest())
    labels = [find_label(name, specs, "device") for name in devices or []] or [spec.label for spec in specs]
    result = explanation.explain(
        folder, labels, explanation.Effort(budget, limit, with_known), Progress(True).say
    )
    show(findings_lines(folder, result.findings, labels))
    show(f"INCOMPLETE: {problem}" for problem in result.problems)
    return Exit.of(complete=not result.problems, failed=False)
