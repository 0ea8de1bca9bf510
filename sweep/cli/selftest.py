"""`sweep selftest`"""

from sweep.cli import options
from sweep.cli.exits import Exit, show


def selftest(
    config: options.Config = None,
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
    """Show which planted faults a config catches.

    Exits with 1 if it misses any. To look at one, run the device planted:NAME.
    """
    given = {name: value for name, value in locals().items() if name != "config"}

    from sweep.api.execution import lane_setup
    from sweep.api.planning import make_plan
    from sweep.api.progress import Progress
    from sweep.report.plan import describe_cases
    from sweep.report.selftest import selftest_lines
    from sweep.selftest.trial import correct_device, try_faults

    name, settings, plan = make_plan(config, given | {"shard": "1/1"})
    display = Progress(shown=True)
    display.begin(plan.census.cases)
    try:
        catches = try_faults(plan, lane_setup([correct_device()], settings), settings.jobs, display.advance)
    finally:
        display.end()
    show(selftest_lines(describe_cases(name, vars(plan.census)), catches))
    return Exit.of(complete=True, failed=any(one.is_blind_spot for one in catches))
