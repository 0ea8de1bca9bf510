"""What goes to standard error while a run is under way."""

import sys
from collections.abc import Iterable
from typing import NoReturn

from tqdm import tqdm

from sweep.model.text import printable
from sweep.model.verdict import Verdict

_LOG_INTERVAL_SECONDS = 15
_FIRST_FAILURES = 3


class Progress:
    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: tqdm[NoReturn] | None = None
        self._failures = 0
        self._shown_cases: set[tuple[str, str]] = set()

    def say(self, text: str) -> None:
        tqdm.write(printable(text), file=sys.stderr)

    def begin(self, total: int, done: int = 0, failures: int | None = None, form: str | None = None) -> None:
        self._failures = failures or 0
        self._bar = tqdm(
            total=total,
            initial=done,
            unit="case",
            bar_format=form,
            postfix=None if failures is None else {"failures": failures},
            disable=not self._shown,
            smoothing=0,  # chunks arrive in bursts, so only the overall rate gives a steady time left
            miniters=1,
            mininterval=0.2 if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS,
            dynamic_ncols=sys.stderr.isatty(),
        )

    def begin_timed(self, seconds: float, spent: float) -> None:
        form = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} s{postfix}"
        self.begin(round(seconds), min(round(spent), round(seconds)), form=form)

    def advance_to(self, seconds: float, remark: str) -> None:
        assert self._bar is not None
        self._bar.set_postfix_str(remark, refresh=False)
        self._bar.update(min(round(seconds), self._bar.total or 0) - self._bar.n)

    def advance(self, cases: int, failures: int = 0) -> None:
        assert self._bar is not None
        if failures:
            self._failures += failures
            self._bar.set_postfix_str(f"failures={self._failures}", refresh=False)
        self._bar.update(cases)

    def show_failures(self, rows: Iterable[Verdict]) -> None:
        """The first few, so that nobody waits for the summary to start on a fix."""
        if not self._shown or len(self._shown_cases) >= _FIRST_FAILURES:
            return
        for row in rows:
            key = row.device, row.case.line
            if row.failed and key not in self._shown_cases and len(self._shown_cases) < _FIRST_FAILURES:
                self._shown_cases.add(key)
                self.say(f"failed on {row.device}: {row.case}: {row.tensor} {row.status}")

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
