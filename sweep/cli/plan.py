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
    also: options.Also = None,
    shard: options.Shard = None,
    around: options.Around = None,
    max_elements: options.MaxElements = None,
    deconv: options.Deconv = None,
    dim: options.Dim = None,
    list_cases: Annotated[bool, Option("--list", help="Print only the case lines.")] = False,
) -> Exit:
    """Count a config's cases without running them."""
    given = {name: value for name, value in locals().items() if name not in ("config", "list_cases")}

    from sweep.api.planning import make_plan
    from sweep.report.plan import plan_lines

    name, _, cases = make_plan(config, given)
    own = cases.describe_shard()
    show((case.line for case in cases) if list_cases else plan_lines(name, vars(cases.census), own))
    return Exit.OK
