"""`sweep plan`"""

from typing import Annotated

from typer import Option

from sweep.cli import options
from sweep.cli.exits import Exit, show


def plan(
    config: options.Config = None,
    sample: options.Sample = None,
    sample_seed: options.SampleSeed = None,
    set: options.Set = None,
    where: options.Where = None,
    list_cases: Annotated[bool, Option("--list", help="Print only the case lines.")] = False,
) -> Exit:
    """Count a config's cases without running them."""
    from sweep.cases.config import parse_config
    from sweep.cases.plan import Plan
    from sweep.cases.settings import combine, read_options
    from sweep.cases.source import DEFAULT_CONFIG, read_source
    from sweep.report.plan import plan_lines

    given = read_options({"sample": sample, "sample_seed": sample_seed, "set": set, "where": where})
    parsed = parse_config(read_source(DEFAULT_CONFIG if config is None else config))
    cases = Plan(parsed, combine(parsed.options, given))
    show((case.line for case in cases) if list_cases else plan_lines(parsed.source.name, vars(cases.census)))
    return Exit.OK
