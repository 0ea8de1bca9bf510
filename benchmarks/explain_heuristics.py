"""Measure what each tuned heuristic of `sweep explain` adds to the score of explain_faults.py.

    python benchmarks/explain_heuristics.py OUT [FAULT ...]

Each fault is explained once as it is, and again without each heuristic that changed a decision on the way.
"""

import copy
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pandas as pd
from explain_faults import agreement, arguments, correct_kernel, run_of

from sweep.store.folder import RunFolder
from sweep.store.results import open_run
from sweep.triage import boundary, explain, grouping, merging, rules
from sweep.triage.history import History


def always(value):
    return lambda *_: value


def without_weights(run, probes, anchor, wide=False):
    return rules.learn_rule(pd.concat([run, probes]), anchor, wide)


# Each with what stands in for it. These decide what the experiments on one failure are.
WITHIN_AN_INQUIRY = {
    (boundary, "learn_with_probes"): without_weights,
}
BETWEEN_INQUIRIES = {
    (grouping, "_is_one_region"): always(False),
    (grouping, "_is_unclear"): always(False),
    (grouping, "_tells_apart"): always(True),
    (grouping, "_is_too_long"): always(False),
    (grouping, "are_kin"): always(False),
    (grouping, "_claim_other_tensors"): always(None),
    (merging, "_accounts_for"): always(False),
    (merging, "_are_two_corners"): always(False),
    (merging, "_look_unlike"): always(False),
}
HEURISTICS = WITHIN_AN_INQUIRY | BETWEEN_INQUIRIES


def findings_of(folder, name, remembered):
    """An inquiry into the same rows is answered from `remembered`."""
    process, label = correct_kernel(), f"planted:{name}"
    spec = replace(process.spec, target=label, label=label)
    with open_run(RunFolder(folder)) as run, process.acting_as(spec):
        history = History.read(run, label, with_known=False)
        explainer = explain.DeviceExplainer(
            spec, run.manifest, explain.Effort(30, 20, False), always(None), process
        )

        def investigate(inquiry):
            key = inquiry.failing.tobytes(), inquiry.to_widen and inquiry.to_widen.trial
            if key not in remembered:
                remembered[key] = explainer.investigate(inquiry)
            return copy.copy(remembered[key])

        bugs = merging.merged(history, grouping.find_bugs(history, investigate, explainer.is_harmful))
    return [explain._finding(bug, label, history).rule for bug in bugs]


def watched(function, stand_in, decided):
    def call(*given):
        result = function(*given)
        if result != stand_in(*given):
            decided.append(True)
        return result

    return call


def measure(out, name):
    """For each heuristic that mattered: whether the rules are right, and how many findings there are."""
    folder, remembered, decided = run_of(out, name), {}, defaultdict(list)

    def result(remembered):
        texts = findings_of(folder, name, remembered)
        return agreement(out, name, texts)[-1], len(texts)

    watchers = [
        patch.object(*key, watched(getattr(*key), one, decided[key]))
        for key, one in WITHIN_AN_INQUIRY.items()
    ]
    for watcher in watchers:
        watcher.start()
    usual, others = result(remembered), {}
    patch.stopall()
    for key, stand_in in HEURISTICS.items():
        if key in BETWEEN_INQUIRIES or decided[key]:
            with patch.object(*key, stand_in):
                others[key[1]] = result(remembered if key in BETWEEN_INQUIRIES else {})
    print(name, usual, {key: one for key, one in others.items() if one != usual}, flush=True)
    return usual, others


def main():
    out, names = arguments()
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(partial(measure, out), names))
    for left_out in ("nothing", *(name for _, name in HEURISTICS)):
        right, findings = map(
            sum, zip(*(others.get(left_out, usual) for usual, others in results), strict=True)
        )
        print(f"without {left_out:22} {right} of {len(names)} right, in {findings} findings")


if __name__ == "__main__":
    main()
