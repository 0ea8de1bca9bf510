"""Score `sweep explain` on the planted faults, or on those named.

    python benchmarks/explain_faults.py OUT [FAULT ...]

Each fault runs a part of `quick`, its first 40 cases, 300 at random and up to 30 that the fault touches, and
is explained. Its rules are then held against the cases of `nightly`, which neither step has seen: up to 150
of those that the fault touches are run, and the others pass by construction.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import sweep
from sweep.api.planning import make_plan
from sweep.cases.dice import Dice
from sweep.cases.expression import Expression
from sweep.selftest.faults import CATALOGUE

_MOST_RUN = 150
_AGREES = 0.95


@cache
def plans():
    quick, nightly = (list(make_plan(config, {})[2]) for config in ("quick", "nightly"))
    return quick, {case: case.flat() for case in sorted(set(nightly) - set(quick), key=str)}


def score(out, name):
    quick, fresh = plans()
    fault, folder = CATALOGUE[name], out / name
    options = {"devices": [f"planted:{name}"], "jobs": 1, "strict": fault.needs_strict, "progress": False}
    mixed = Dice(name).shuffled(quick)
    some = {*quick[:40], *mixed[:300], *[case for case in mixed if fault.strikes(case, case.flat())][:30]}
    sweep.run([case for case in quick if case in some], out=folder, **options)
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "sweep", "explain", folder], capture_output=True, text=True)
    seconds = time.monotonic() - began
    (folder / "explain.txt").write_text(done.stdout + done.stderr)
    findings = json.loads((folder / "findings.json").read_text()) if done.returncode == 0 else []

    def exit_code(finding, kernel):
        return subprocess.run(
            [sys.executable, folder / finding["repro"], kernel], capture_output=True
        ).returncode

    repros = bool(findings) and all(one["repro_fails"] and exit_code(one, "none") == 0 for one in findings)
    rules = [Expression(one["rule"], name) for one in findings if one["rule"]]
    keys = {case: flat for case, flat in fresh.items() if fault.tensor in case.tensors}
    touched = [case for case in keys if fault.strikes(case, keys[case])]
    tried = Dice(name).shuffled(touched)[:_MOST_RUN]
    # With a case that passes first, or a device that crashes on all the others would be given up.
    rows = sweep.run(["conv2d size=1 kernel=1", *tried], out=folder / "fresh", **options)
    failed = set(rows[rows.failed].case) & {case.line for case in tried}
    covered = {case for case in keys if any(rule.holds(keys[case]) for rule in rules)}
    hits = sum(case in covered for case in tried if case.line in failed)
    # Each case that was run stands for its share of those that were not.
    weight, others = len(touched) / len(tried), keys.keys() - set(touched)
    passing = [case for case in tried if case.line not in failed]
    wrongly = weight * len(covered.intersection(passing)) + len(covered & others)
    shares = hits / max(len(failed), 1), 1 - wrongly / (weight * len(passing) + len(others))
    print(
        f"{name:32} {len(findings)} findings {seconds:3.0f} s  repros {'ok' if repros else 'BAD'}  "
        f"failing {shares[0]:4.0%} of {len(failed):3}  passing {shares[1]:4.0%}",
        flush=True,
    )
    return repros, min(shares) >= _AGREES, seconds


def main():
    out, names = Path(sys.argv[1]), sys.argv[2:] or list(CATALOGUE)
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(partial(score, out), names)
        repros, agreeing, seconds = zip(*results, strict=True)
    print(f"of {len(names)} faults: repros right for {sum(repros)}, rules agree for {sum(agreeing)}")
    print(f"explained in {sorted(seconds)[len(names) // 2]:.0f} s (median), {max(seconds):.0f} s at most")


if __name__ == "__main__":
    main()
