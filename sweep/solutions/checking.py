"""One check, from a pair of modules to an ordinary run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sweep.cases.config import Config, Source
from sweep.cases.settings import Settings
from sweep.judge.diff import Tolerance
from sweep.model.errors import BadInput, IncompleteRun
from sweep.model.job import DeviceInfo
from sweep.model.keys import OWN_DATA
from sweep.model.layers import with_layers
from sweep.model.notes import Fact
from sweep.model.roles import OPERAND_OF, TENSORS
from sweep.model.solution import SolutionFacts
from sweep.model.text import counted, one_line
from sweep.model.verdict import Status, Verdict
from sweep.runner.process import DeviceProcess
from sweep.runs.execution import Finished, store_rows
from sweep.runs.own_tensors import dtypes_to_try
from sweep.runs.request import make_request
from sweep.solutions.judging import GRADIENT, Judge
from sweep.solutions.messages import Problem, Setting
from sweep.solutions.script import script_of
from sweep.solutions.sources import Pair
from sweep.solutions.trials import Reference, Trials, Tried
from sweep.store.findings import Finding, write_findings
from sweep.store.writer import disk_errors

OPTIONS = ("out", "set", "max_elements", "timeout", "atol", "rtol", "strict", "no_csv")
# For the given shape and its neighbours, and for the many runs on other values.
MOST_ELEMENTS, _SMALL = 2**21, 2**16
_SECONDS_A_CALL = 120
_OTHER_WEIGHTS = "None of its parameters equals one of the reference's. It must draw, or be given, the same."


def study(reference: Reference, given: Mapping[str, Any]) -> tuple[Problem, Setting]:
    assigned, dtypes = given.get("set", {}), dtypes_to_try(given)
    if len(dtypes) > 1 or assigned.keys() - {"dtype", "grads"} or assigned.get("grads", "none") != "none":
        raise BadInput("a module's shapes are its own; set only one dtype, or grads=none")
    limit = given.get("max_elements", MOST_ELEMENTS)
    problem: Problem = reference.ask("study", [limit, min(limit, _SMALL)])
    return problem, Setting(dtypes[0] if dtypes else problem.dtype, bool(dtypes), problem.draws)


def trials_of(
    pair: Pair,
    reference: Reference,
    studied: tuple[Problem, Setting],
    process: DeviceProcess,
    given: Mapping[str, Any],
) -> Trials:
    info, settings = process.start(), Settings(**given)
    judge = Judge(pair.name, info, Tolerance(settings.atol, settings.rtol), settings.strict)
    unasked = "grads=none was set" if "grads" in settings.set else ""
    trials = Trials(pair, reference, *studied, process, judge, settings.timeout or _SECONDS_A_CALL, unasked)
    trials.judge = replace(judge, info=replace(info, files=trials.load()))
    return trials


def check(trials: Trials, given: Mapping[str, Any]) -> Finished:
    tried = list(trials.all())
    if not tried:
        raise IncompleteRun(
            f"{trials.pair.problem} overflows {trials.setting.dtype} on every input; set another dtype"
        )
    taken = [one for one in tried if not one.is_refused]
    if not taken:
        refusal = next(iter(tried[0].verdicts.values())).message
        raise IncompleteRun(
            f"{trials.pair.name} takes none of the shapes to which the problem was cut ({refusal}); "
            "if it needs the given one, raise --max-elements"
        )
    facts = _facts(trials, tried, taken)
    failing = [one for one in tried if one.failure]
    smallest, fails_alone = trials.smallest(failing[0]) if failing else (None, True)
    rows = [row for number, one in enumerate(tried) for row in _rows(one, number)]
    if smallest:
        facts = replace(facts, smallest=str(smallest.variation))
    finished = _stored(trials, rows, facts, given)
    if smallest:
        with disk_errors(finished.folder.path):
            _write_finding(
                finished, trials, smallest, [n for n, one in enumerate(tried) if one.failure], fails_alone
            )
    return finished


def _facts(trials: Trials, tried: Sequence[Tried], taken: Sequence[Tried]) -> SolutionFacts:
    refusals = (
        f"{list(one.variation.shape)} with {one.verdicts[min(one.verdicts)].message}"
        for one in tried
        if one.is_refused
    )
    checked = {name for one in taken for name in one.own_names}
    parameters = {
        name for one in taken for name in one.truth.values if name.removeprefix(GRADIENT) in one.truth.weights
    }
    parts = ["the input"] if checked - parameters else []
    if checked & parameters:
        parts.append(f"{len(checked & parameters)} of {counted(len(parameters), 'parameter')}")
    caveats = (
        ["both ran after eval(), as the reference draws random numbers"] if trials.setting.evaluates else []
    )
    outputs = [
        next(iter(one.truth.values.values()))
        for one in taken
        if one.variation.shape == taken[-1].variation.shape
    ]
    if len(outputs) > 1 and all(np.allclose(one, outputs[0], 1e-9, 1e-12) for one in outputs):
        caveats.append("the reference gives the same output on every input, so that proves little")
    return SolutionFacts(
        trials.pair.problem,
        list(trials.problem.given),
        list(trials.problem.cuts[0]),
        next(refusals, None),
        " and ".join(parts) or trials.no_gradients or "it gave none",
        bool(parts),
        None
        if taken[0].failure and taken[0].failure[1].status is Status.TIMEOUT
        else trials.uses_torch_convolution(taken[0]),
        caveats=caveats,
    )


def _rows(tried: Tried, number: int) -> list[Verdict]:
    """For each tensor of the reference's first convolution, the worst of the results that stand as it."""
    worst_last = sorted(tried.verdicts.values(), key=lambda one: (one.failed, one.error_ratio or 0))
    worst = {one.tensor: one for one in worst_last}
    roles = [OPERAND_OF[name] for name in TENSORS[1:] if name in worst]
    grads = "all" if len(roles) == 2 + tried.truth.case.bias else "_".join(roles) or "none"
    case = replace(tried.truth.case, grads=grads, fill=OWN_DATA, seed=number)
    about: dict[str, Any] = {"case": case, "case_number": number, "layers": str(tried.variation)}
    return [worst[name]._replace(**about) for name in case.tensors]


def _stored(trials: Trials, rows: list[Verdict], facts: SolutionFacts, given: Mapping[str, Any]) -> Finished:
    cases, name = {row.case: row.layers for row in rows}, trials.pair.name
    text = "\n".join(with_layers(case.line, words) for case, words in cases.items())
    source = Source(name, text, files={case.line: Path() for case in cases})
    spec, kept = (
        replace(trials.process.spec, label=name),
        {k: v for k, v in given.items() if k not in ("set", "max_elements")},
    )
    request = make_request(
        Config(source, list(cases)), {**kept, "devices": [spec.argument], "no_known": True}, specs=[spec]
    )
    infos: dict[str, DeviceInfo] = {name: trials.judge.info}
    return store_rows(replace(request, given=dict(given)), infos, rows, solution=facts)


def _write_finding(
    finished: Finished, trials: Trials, smallest: Tried, numbers: list[int], fails_alone: bool
) -> None:
    assert smallest.failure
    (_, verdict), folder = smallest.failure, finished.folder
    op, line = smallest.truth.case.op, _rows(smallest, 0)[0].case.line
    script = Path("repro", f"01_{op}_{verdict.tensor}_{verdict.status}.py")
    (folder.path / "repro").mkdir(exist_ok=True)
    text = script_of(trials.pair, trials.setting, smallest, trials.judge.info, trials.seconds)
    (folder.path / script).write_text(text, encoding="utf-8")
    (folder.path / script).with_suffix(".pt").write_bytes(smallest.truth.inputs)
    notes = [] if fails_alone else [f"It fails {Fact.PASSED_ALONE.value}."]
    if trials.has_other_weights:
        notes.append(_OTHER_WEIGHTS)
    finding = Finding(
        *(
            verdict.device,
            op,
            verdict.tensor,
            verdict.status.value,
            verdict.cause,
            len(numbers),
            line,
            [op],
            [verdict.tensor],
        ),
        message=verdict.message,
        symptom=one_line(verdict.message),
        reproduced=fails_alone,
        shrunk=True,
        notes=notes,
        repro=str(script),
        case_numbers=numbers,
    )
    write_findings(folder, [finding])
