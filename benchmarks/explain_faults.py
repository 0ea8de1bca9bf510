"""Score `sweep explain` on the planted faults, or on those named.

    python benchmarks/explain_faults.py OUT [FAULT ...]

Each fault runs a part of `quick` (its first 40 cases, 300 at random and up to 30 that the fault touches), or
all of it where that part passes, and is explained. Its rules are then held against the plain cases of
`nightly`, which neither step has seen: up to 1,000 that the fault touches are run, and the others
pass by construction. A case that passes is run 8 more times, and counts as failing if any of those fails.
"""

import contextlib
import faulthandler
import json
import os
import runpy
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import sweep
from sweep.cases.expression import Expression
from sweep.cases.loading import make_plan
from sweep.cases.stable_random import StableRandom
from sweep.runner.orders import LaneSetup, TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.selftest.faults import CATALOGUE
from sweep.selftest.trial import correct_device
from sweep.triage.probe import Prober

_MOST_RUN = 1000
_REPEATS = 8
_AGREES = 0.95


@cache
def plans():
    quick, nightly = (list(make_plan(config, {})[2]) for config in ("quick", "nightly"))
    return quick, {
        case: case.flat() for case in sorted(set(nightly) - set(quick), key=str) if not case.features
    }


@cache
def correct_kernel():
    return DeviceProcess(correct_device(), TimeLimits(), dict(os.environ), echo=False)


def failing_lines(name, cases):
    fault, process = CATALOGUE[name], correct_kernel()
    with process.acting_as(replace(process.spec, target=f"planted:{name}")):
        prober = Prober(process, process.start(), LaneSetup([], {}))
        passed = [one.job.planned for one in prober.look(cases, fault.tensor) if not one.verdict.failed]
        again = prober.look([case for case in passed for _ in range(_REPEATS)], fault.tensor)
        lucky = {one.job.planned for one in again if one.verdict.failed}
        return {case.line for case in cases if case in lucky or case not in passed}


def passes(script):
    """On the kernel without its fault."""
    sys.argv[1:] = ["none"]
    try:
        with contextlib.redirect_stdout(None):
            runpy.run_path(str(script))
    except SystemExit:
        return False
    finally:
        faulthandler.cancel_dump_traceback_later()
    return True


def score(out, name):
    quick, fresh = plans()
    fault, folder = CATALOGUE[name], out / name
    options = {"devices": [f"planted:{name}"], "jobs": 1, "progress": False}
    mixed = StableRandom(name).shuffled(quick)
    some = {*quick[:40], *mixed[:300], *[case for case in mixed if fault.strikes(case, case.flat())][:30]}
    if not sweep.run([case for case in quick if case in some], out=folder, **options).failed.any():
        sweep.run(quick, out=(folder := folder / "whole"), **options)
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "sweep", "explain", folder], capture_output=True, text=True)
    seconds = time.monotonic() - began
    (folder / "explain.txt").write_text(done.stdout + done.stderr)
    findings = json.loads((folder / "findings.json").read_text()) if done.returncode == 0 else []

    repros = bool(findings) and all(one["repro_fails"] and passes(folder / one["repro"]) for one in findings)
    rules = [Expression(one["rule"], name) for one in findings if one["rule"]]
    keys = {case: flat for case, flat in fresh.items() if fault.tensor in case.tensors}
    touched = [case for case in keys if fault.strikes(case, keys[case])]
    tried = StableRandom(name).shuffled(touched)[:_MOST_RUN]
    failed = failing_lines(name, tried)
    covered = {case for case in keys if any(rule.holds(keys[case]) for rule in rules)}
    hits = sum(case in covered for case in tried if case.line in failed)
    # Each case that was run stands for its share of those that were not.
    weight, others = len(touched) / len(tried), keys.keys() - set(touched)
    passing = [case for case in tried if case.line not in failed]
    wrongly = weight * len(covered.intersection(passing)) + len(covered & others)
    shares = hits / max(len(failed), 1), 1 - wrongly / (weight * len(passing) + len(others))
    print(
        f"{name:32} {len(findings)} findings {seconds:3.0f} s  repros {'ok' if repros else 'BAD'}  "
        f"failing {shares[0]:6.1%} of {len(failed):3}  passing {shares[1]:6.1%}",
        flush=True,
    )
    return repros, min(shares) >= _AGREES, seconds


def main():
    out, names = (
        Path(sys.argv[1]),
        sys.argv[2:] or [name for name, one in CATALOGUE.items() if not one.feature + one.option],
    )
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(partial(score, out), names)
        repros, agreeing, seconds = zip(*results, strict=True)
    print(f"of {len(names)} faults: repros right for {sum(repros)}, rules agree for {sum(agreeing)}")
    print(f"explained in {sorted(seconds)[len(names) // 2]:.0f} s (median), {max(seconds):.0f} s at most")


if __name__ == "__main__":
    main()
