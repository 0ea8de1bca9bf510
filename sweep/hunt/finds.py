"""Looking into a hunt's failures while it goes on, so that each bug is told at once and then left alone."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from sweep.cases.neighbours import work_of
from sweep.model.case import Case
from sweep.model.roles import TENSORS
from sweep.model.text import one_line, shorten
from sweep.model.verdict import Status, Verdict
from sweep.store.manifest import Find
from sweep.store.schema import to_table
from sweep.triage.columns import expression_of
from sweep.triage.explain import DeviceExplainer
from sweep.triage.history import History
from sweep.triage.inquiry import Evidence, Inquiry
from sweep.triage.trial import Signature

# Of the hunt's time, this much may go to looking into failures.
_SHARE = 0.4
_KEPT_PASSES = 4000
_KEPT_FAILURES = 300
# A rule that covers more of the passing cases is too loose to steer by.
_TIGHT = 0.05
_LONGEST_SYMPTOM = 200


def _covers(find: Find, case: Case) -> bool:
    return find.smallest == case.line or (find.is_tight and expression_of(find.rule).holds(case.flat()))


def _kind_of(row: Verdict) -> str:
    return f"{row.status} {row.cause}" if row.status is Status.ERROR else row.status.value


class Finder:
    """It serves one device. An inquiry runs in a thread, so that the lanes are fed meanwhile."""

    def __init__(
        self, make_explainer: Callable[[], DeviceExplainer], finds: list[Find], say: Callable[[str], None]
    ) -> None:
        """`finds` are those of all the devices, to which this adds."""
        self._make_explainer, self._finds, self._say = make_explainer, finds, say
        self._explainer: DeviceExplainer | None = None
        self._passes: deque[Verdict] = deque(maxlen=_KEPT_PASSES)
        self._open: list[Verdict] = []
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._next_at = 0.0
        self.evidence: list[Evidence] = []

    def note(self, rows: Sequence[Verdict]) -> None:
        self._passes.extend(row for row in rows if row.digest and not (row.failed or row.known))
        self._open = [*self._open, *(row for row in rows if row.failed)][-_KEPT_FAILURES:]
        if self._error:
            raise self._error
        if not (self._thread and self._thread.is_alive()) and time.monotonic() > self._next_at:
            self._open = [row for row in self._open if not self._is_held(row)]
            if self._open:
                row = min(self._open, key=self._urgency)
                self._open = [other for other in self._open if other.case != row.case]
                rows = [row, *self._passes]
                self._thread = threading.Thread(target=self._look_into, args=[rows], daemon=True)
                self._thread.start()

    def finish(self) -> None:
        if self._thread:
            self._thread.join()
        if self._explainer:
            self._explainer.close()

    def _alike(self, row: Verdict) -> list[Find]:
        return [one for one in self._finds if (one.device, one.kind) == (row.device, _kind_of(row))]

    def _is_held(self, row: Verdict) -> bool:
        return any(_covers(one, row.case) for one in self._alike(row))

    def _urgency(self, row: Verdict) -> tuple[int, int, bool, int]:
        """A new kind of failure goes first, and outputs go before the gradients that they may spoil."""
        return len(self._alike(row)), TENSORS.index(row.tensor), row.unstable, work_of(row.case)

    def _look_into(self, rows: list[Verdict]) -> None:
        began = time.monotonic()
        try:
            self._explainer = self._explainer or self._make_explainer()
            self._record(rows[0], *self._inquire(self._explainer, rows))
            self._explainer.rest()
        except Exception as error:
            self._error = error
        self._next_at = began + (time.monotonic() - began) / _SHARE

    def _inquire(self, explainer: DeviceExplainer, rows: list[Verdict]) -> tuple[Evidence, bool]:
        """The evidence on the first row, and whether its rule is tight."""
        row, history = rows[0], History(to_table(rows).to_pandas())
        failing, signature = np.arange(len(rows)) == 0, Signature(row.status, row.cause)
        passing = history.passing(signature) & history.of([row.case.op], row.tensor)

        def belongs_to_another(case: Case) -> bool:
            others = (one for one in self._finds if one.device == row.device and one.is_tight)
            return explainer.is_harmful(case) or any(_covers(one, case) for one in others)

        evidence = explainer.investigate(
            Inquiry(history, failing, passing, row.tensor, signature, belongs_to_another)
        )
        covered = history.columns[str(evidence.rule)] & passing
        return evidence, bool(evidence.checked and covered.sum() < _TIGHT * passing.sum())

    def _record(self, row: Verdict, evidence: Evidence, is_tight: bool) -> None:
        if evidence.checked:
            self.evidence.append(evidence)
        family = f"'transpose' {'in' if row.case.transposed else 'not in'} op"
        find = Find(
            row.device, _kind_of(row), evidence.trial.case.line, f"{family} and {evidence.rule}", is_tight
        )
        # Only `explain` merges findings, once the hunt has ended.
        if not any(_covers(one, evidence.trial.case) for one in self._alike(row)):
            symptom = shorten(one_line(str(evidence.symptom or evidence.message)), _LONGEST_SYMPTOM)
            self._say(f"new on {row.device}: {find.smallest}\n  {row.tensor} {row.status}: {symptom}")
        self._finds.append(find)
