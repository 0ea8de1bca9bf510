"""Score `sweep explain` on the planted faults, or on those named.

    python benchmarks/explain_faults.py OUT [FAULT ...]

Each fault runs a part of `quick` (its first 40 cases, 300 at random and up to 30 that the fault touches), or
all of it where that part passes, and is explained. Its rules are then held against the plain cases of
`nightly`, which neither step has seen: up to 1,000 that the fault touches are run, and the others
pass by construction. A case that passes is run 8 more times, and counts as failing if any of those fails.
Rules are right if they sort 95% of both kinds rightly, or if they hold just where the fault's own
condition does.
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
from sweep.model.twins import naming_its_fill
from sweep.runner.orders import LaneSetup, TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.selftest.faults import CATALOGUE
from sweep.selftest.scoring import correct_device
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


def run_of(out, name):
    """The folder of a run that the fault fails. One that is there already is used again."""
    quick, fault = plans()[0], CATALOGUE[name]
    mixed = StableRandom(name).shuffled(quick)
    some = {*quick[:40], *mixed[:300], *[case for case in mixed if fault.strikes(case, case.flat())][:30]}
    for folder, cases in ((out / name, [one for one in quick if one in some]), (out / name / "whole", quick)):
        if not (folder / "manifest.json").exists():
            lines = [naming_its_fill(case.line) for case in cases]
            sweep.run(lines, [f"planted:{name}"], out=folder, jobs=1, progress=False)
        if sweep.load(folder).failed.any():
            break
    return folder


@cache
def held_out(out, name):
    """The new cases' keys, those that the fault touches, those of them that ran, and the failing lines."""
    fault, kept = CATALOGUE[name], out / name / "failing.json"
    keys = {case: flat for case, flat in plans()[1].items() if fault.tensor in case.tensors}
    touched = [case for case in keys if fault.strikes(case, keys[case])]
    tried = StableRandom(name).shuffled(touched)[:_MOST_RUN]
    if not kept.exists():
        kept.write_text(json.dumps(list(failing_lines(name, tried))))
    return keys, touched, tried, set(json.loads(kept.read_text()))


def agreement(out, name, texts):
    """The shares of failing and of passing cases that the rules sort rightly, and whether they suffice."""
    keys, touched, tried, failed = held_out(out, name)
    rules = [Expression(text, name) for text in texts if text]
    covered = {case for case in keys if any(rule.holds(keys[case]) for rule in rules)}
    hits = sum(case in covered for case in tried if case.line in failed)
    # Each case that was run stands for its share of those that were not.
    weight, others = len(touched) / len(tried), keys.keys() - set(touched)
    passing = [case for case in tried if case.line not in failed]
    wrongly = weight * len(covered.intersection(passing)) + len(covered & others)
    shares = hits / max(len(failed), 1), 1 - wrongly / (weight * len(passing) + len(others))
    return *shares, min(shares) >= _AGREES or covered == set(touched)


def score(out, name):
    folder, began = run_of(out, name), time.monotonic()
    done = subprocess.run([sys.executable, "-m", "sweep", "explain", folder], capture_output=True, text=True)
    seconds = time.monotonic() - began
    (folder / "explain.txt").write_text(done.stdout + done.stderr)
    findings = json.loads((folder / "findings.json").read_text()) if done.returncode == 0 else []

    repros = bool(findings) and all(one["repro_fails"] and passes(folder / one["repro"]) for one in findings)
    failing, passing, is_right = agreement(out, name, [one["rule"] for one in findings])
    print(
        f"{name:32} {len(findings)} findings {seconds:3.0f} s  repros {'ok' if repros else 'BAD'}  "
        f"failing {failing:6.1%}  passing {passing:6.1%}  rules {'right' if is_right else 'WRONG'}",
        flush=True,
    )
    return repros, is_right, seconds


def arguments():
    """By default, the faults that one plain call of some new case can show."""
    new = plans()[1].items()
    plain = [
        name
        for name, one in CATALOGUE.items()
        if not one.needs_further_calls and any(one.strikes(case, keys) for case, keys in new)
    ]
    return Path(sys.argv[1]), sys.argv[2:] or plain


def main():
    out, names = arguments()
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(partial(score, out), names)
        repros, agreeing, seconds = zip(*results, strict=True)
    print(f"of {len(names)} faults: repros right for {sum(repros)}, rules right for {sum(agreeing)}")
    print(f"explained in {sorted(seconds)[len(names) // 2]:.0f} s (median), {max(seconds):.0f} s at most")


if __name__ == "__main__":
    main()
