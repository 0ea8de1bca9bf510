"""Making the further calls of a case that has passed, and letting the first that fails overrule it."""

from collections.abc import Sequence

from sweep.model.calls import CALLS, GUARDED_ALIGNED
from sweep.model.notes import UNDECLARED, Fact
from sweep.model.verdict import FAILED_AGAIN, PASSED_ONCE, Status
from sweep.runner.check import Checked, Checker, Question, question_on
from sweep.runner.further import job_for


def called_further(
    of_a_case: Sequence[Checked], names: Sequence[str], checker: Checker
) -> tuple[list[Checked], bool]:
    """The case's verdicts, and whether its kernel turned out to need aligned operands."""
    result = {one.verdict.tensor: one for one in of_a_case}
    questions = _questions(of_a_case, names)
    seen = checker.check_briefly(questions) if questions else []
    for one in seen:
        if one.verdict.status is not Status.UNSUPPORTED:
            first = result[one.verdict.tensor]
            groups = dict.fromkeys([*first.verdict.calls.split(), CALLS[one.job.call].group])
            result[one.verdict.tensor] = first.revised(calls=" ".join(groups))
    if failures := [one for one in seen if one.verdict.failed or one.verdict.cause == UNDECLARED]:
        job = failures[0].job
        again = checker.check_briefly([question_on(job)])
        is_steady = any(
            not one.verdict.passed for one in again if one.verdict.tensor == failures[0].verdict.tensor
        )
        for one in failures:
            if one.job is job:
                result[one.verdict.tensor] = _overruled(result[one.verdict.tensor], one, is_steady)
    return list(result.values()), any(one.job.call == GUARDED_ALIGNED for one in seen)


def _questions(of_a_case: Sequence[Checked], names: Sequence[str]) -> list[Question]:
    """They are about the tensors that the device gave in the plain call."""
    passed = [one.verdict.tensor for one in of_a_case if one.verdict.passed]
    asked = of_a_case[0].asked.forward if passed == ["output"] else of_a_case[0].asked
    jobs = filter(None, (job_for(name, asked) for name in names))
    wanted = ((job, [name for name in job.case.tensors if name in passed]) for job in jobs)
    return [question_on(job, tensors) for job, tensors in wanted if tensors]


def _overruled(first: Checked, second: Checked, is_steady: bool) -> Checked:
    """A failure that does not come again is more likely a race than a fault of this way of calling."""
    name, verdict = second.job.call, second.verdict
    notes = (Fact.CALLED(how=CALLS[name].words), *verdict.notes)
    verdict = verdict.revised(notes=notes, case=first.verdict.case, calls=first.verdict.calls)
    if is_steady:
        verdict = verdict.revised(
            failed_call=name, cause=verdict.cause or name, rerun=FAILED_AGAIN * verdict.failed
        )
    else:
        verdict = verdict.revised(Fact.REPEATS_DIFFERED(), unstable=True, rerun=PASSED_ONCE)
    return first._replace(verdict=verdict, job=second.job, answer=second.answer)
