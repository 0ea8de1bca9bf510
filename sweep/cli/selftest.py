"""`sweep selftest`"""

from typing import Annotated

from typer import Option

from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import BadInput


def selftest(
    config: options.Config = None,
    devices: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="DEVICE", help="Run the conformance test on these devices instead."),
    ] = None,
    jobs: options.Jobs = None,
    sample: options.Sample = None,
    sample_seed: options.SampleSeed = None,
    set: options.Set = None,
    where: options.Where = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    strict: options.Strict = None,
    repeat: options.Repeat = None,
) -> Exit:
    """Show which planted faults a config catches, or test how a device is wired up.

    Exits with 1 if it misses any. To look at one, run the device planted:NAME.
    """
    given = {name: value for name, value in locals().items() if name not in ("config", "devices")}
    if devices:
        if config or any(value is not None for value in given.values()):
            raise BadInput("the conformance test has cases of its own; give only -d, or leave -d out")
        return _conformance(devices)

    from sweep.cases.loading import make_plan
    from sweep.report.plan import describe_cases
    from sweep.runs.progress import Progress
    from sweep.runs.request import lane_setup
    from sweep.selftest.summary import selftest_lines
    from sweep.selftest.trial import correct_device, try_faults

    name, settings, plan = make_plan(config, given | {"shard": "1/1"})
    display = Progress(shown=True)
    display.begin(plan.census.cases)
    try:
        catches = try_faults(plan, lane_setup([correct_device()], settings), settings.jobs, display.advance)
    finally:
        display.end()
    print_lines(selftest_lines(describe_cases(name, vars(plan.census)), catches))
    return Exit.of(complete=True, failed=any(one.is_blind_spot for one in catches))


def _conformance(devices: list[str]) -> Exit:
    from sweep.devices.spec import parse_devices
    from sweep.selftest.conformance import conformance

    failing = []
    for spec in parse_devices(devices):
        print_lines([f"{spec.label}:"])
        for check in conformance(spec):
            word = "FAILS" if check.failure else "limit" if check.limit else "ok"
            print_lines(
                [f"  {word:5}  {': '.join(filter(None, [check.name, check.failure or check.limit]))}"]
            )
            failing += [spec.label] * bool(check.failure and spec.label not in failing)
    print_lines([f"FAILED: {'; '.join(failing)}" if failing else "PASSED"])
    return Exit.of(complete=True, failed=bool(failing))
