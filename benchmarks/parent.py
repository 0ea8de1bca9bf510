"""How many cases a second the parent process can pass, which is the limit for a cluster of any size.

    python benchmarks/parent.py [ARGUMENTS OF sweep run]

It runs the sweep, `dense -d cpu` on whole numbers by default, and counts only the parent's own processor
time: for the plan before the first case, while the cases run, and for the files after the last.
"""

import sys
import tempfile
import time
from collections import Counter

from sweep.cli.app import app
from sweep.runs import execution, request

seconds, requests = Counter(), []


def timed(module, name, stage):
    function = getattr(module, name)

    def call(*given, **named):
        began = time.process_time()
        result = function(*given, **named)
        seconds[stage] += time.process_time() - began
        requests.append(result)
        return result

    setattr(module, name, call)


def main():
    timed(request, "make_request", "planning")
    timed(execution, "run_chunks", "running")
    timed(execution.Work, "finish", "writing the files")
    with tempfile.TemporaryDirectory() as out:
        app(
            ["run", *(sys.argv[1:] or ["dense", "-d", "cpu", "--set", "fill=integers"]), "--out", out],
            standalone_mode=False,
        )
    cases = requests[0].plan.census.cases
    for stage, spent in [*seconds.items(), ("in all", seconds.total())]:
        print(f"{stage}: {1e6 * spent / cases:.0f} us a case, {cases / spent:,.0f} cases a second")


if __name__ == "__main__":
    main()
