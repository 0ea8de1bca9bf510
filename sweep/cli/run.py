"""`sweep run`"""

from typing import Annotated

from typer import Option

from sweep.cli import options
from sweep.cli.exits import Exit, show


def run(
    config: options.Config = None,
    devices: options.Devices = None,
    baseline: options.Baseline = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where the results go. Default: a new folder under results/.")
    ] = None,
    jobs: options.Jobs = None,
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="Run the lanes on a Ray cluster: HOST:PORT, auto, or local for a new one."
        ),
    ] = None,
    no_csv: options.NoCsv = None,
    sample: options.Sample = None,
    sample_seed: options.SampleSeed = None,
    set: options.Set = None,
    where: options.Where = None,
    also: options.Also = None,
    shard: options.Shard = None,
    around: options.Around = None,
    max_elements: options.MaxElements = None,
    deconv: options.Deconv = None,
    dim: options.Dim = None,
    timeout: options.Timeout = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    strict: options.Strict = None,
    repeat: options.Repeat = None,
    require_checked: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Exit with 3 if a device checks less than this share of its tensors."),
    ] = None,
    known: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Rules for failures that do not fail the run, beside the config's own."),
    ] = None,
    no_known: Annotated[bool | None, Option("--no-known", help="Drop the config's own rules.")] = None,
    resume: Annotated[
        bool | None, Option("--resume", help="Go on with the run in --out, or in the folder given as CONFIG.")
    ] = None,
    failed: Annotated[
        bool, Option("--failed", help="Run the failing cases of the run given as CONFIG again, in a new run.")
    ] = False,
) -> Exit:
    """Run a sweep and write its results."""
    given = {name: value for name, value in locals().items() if name not in ("config", "failed")}

    from sweep.api.execution import execute
    from sweep.api.progress import Progress
    from sweep.api.request import make_request
    from sweep.api.rerun import request_failures
    from sweep.report.summary import Summary
    from sweep.runner.memory import collect_garbage_rarely

    collect_garbage_rarely()
    request = request_failures(config, given, Progress(True).say) if failed else make_request(config, given)
    if request is None:
        show([f"PASSED: no case of {config} failed, so there is nothing to run again"])
        return Exit.OK
    finished = execute(request)
    manifest = finished.manifest
    show(Summary(finished.folder.path, manifest, finished.tallies, manifest["problems"]).lines())
    return Exit.of(manifest["complete"], finished.failed)
