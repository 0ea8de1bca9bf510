"""Does the judge tell the controls from the same controls with a bug?

    python benchmarks/second_opinion.py [CASES] [--seed N]

Each control runs on random layers, in this process. Then it runs on the first quarter of them with each slip.
A slip may miss a tensor, for example by dropping a term that is zero. So only those tensors count that are
`wrong` when a plain sum has the same slip, and in which the slip changes what the control returns.
"""

import argparse
import random
from collections import Counter
from dataclasses import replace
from functools import partial

import torch

from sweep.judge.operands import make_job
from sweep.model.line import parse_line
from sweep.model.verdict import Status
from sweep.runner.check import Checker, question_on
from sweep.runner.orders import LaneSetup
from sweep.runner.outcome import Outcome
from sweep.selftest.controls import CONTROLS, SLIPS, direct
from sweep.selftest.device import ControlDevice
from sweep.selftest.false_alarms import is_false_alarm


def random_case(control, rng):
    side, groups = rng.choice(control.kernels), rng.choice([1, 1, 1, 2, 4])
    inputs, outputs = (groups * rng.choice([1, 2, 3, 8, 16, 32 // groups]) for _ in range(2))
    return parse_line(
        f"{rng.choice(['conv2d', 'conv2d', 'conv_transpose2d'])} batch={rng.choice([1, 2, 3, 8])} "
        f"in_channels={inputs} out_channels={outputs} groups={groups} kernel={side} "
        f"size={rng.randint(side, 24)}x{rng.randint(side, 24)} padding={rng.randint(0, side // 2)} "
        f"bias={rng.choice(['true', 'false'])} dtype={control.dtype} seed={rng.randint(0, 3)} "
        f"fill={rng.choice(['integers', 'integers', 'normal', 'uniform', 'ones', 'nonfinite'])}"
    )


def rows_of(name, algorithm, cases):
    """With the device's info, and the number of its calls."""
    device, calls = ControlDevice(f"control:{name}", {}), Counter()
    info = device.start()
    device._kernel.control = replace(CONTROLS[name], algorithm=algorithm)
    torch.set_num_threads(1)

    def run(jobs):
        calls.update(job.planned for job in jobs)
        return [
            Outcome.of(job, {n: a for _, some in device.replies([job]) for n, a in some.items()})
            for job in jobs
        ]

    checker = Checker(name, info, LaneSetup([], {}), run)
    rows = [one.verdict for case in cases for one in checker.check([question_on(make_job(case))])]
    return rows, info, calls


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments, totals = parser.parse_args(), Counter()
    for name, control in CONTROLS.items():
        rng = random.Random(f"{name} {arguments.seed}")
        cases = [random_case(control, rng) for _ in range(arguments.cases)]
        rows, info, calls = rows_of(name, control.algorithm, cases)
        mistakes = [(name, row) for row in rows if is_false_alarm(row, control, info)]
        counts = Counter(tensors=len(rows), acquitted=sum(row.cause == "winograd" for row in rows))
        counts["wrongly failed"] = len(mistakes)
        for slip, spoil in SLIPS.items():
            plain, ours = (
                rows_of(name, partial(spoil, algorithm), cases[: len(cases) // 4])[0]
                for algorithm in (direct, control.algorithm)
            )
            struck = [
                row
                for row, twin, unspoilt in zip(ours, plain, rows, strict=False)
                if twin.status is Status.WRONG and row.digest != unspoilt.digest
            ]
            missed = [(f"{name}+{slip}", row) for row in struck if row.status is not Status.WRONG]
            counts.update({"with a slip": len(struck), "missed": len(missed)})
            mistakes += missed
        print(f"{name}: {dict(counts)}, at most {max(calls.values())} calls for a case", flush=True)
        for device, row in mistakes:
            print(
                f'  sweep case "{row.case}" -d control:{device}  # {row.tensor} {row.status}, weak={row.weak}'
            )
        totals.update(counts)
    print(dict(totals))


if __name__ == "__main__":
    main()
