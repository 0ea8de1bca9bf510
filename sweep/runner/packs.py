"""Running jobs in packs, and splitting a pack that fails until its fault belongs to one job."""

from collections.abc import Sequence

from sweep.model.job import Job
from sweep.runner.blame import acquitted_of_profiler
from sweep.runner.outcome import Fault, Outcome
from sweep.runner.process import DeviceProcess

Pack = Sequence[Job]


class PackRunner:
    def __init__(self, process: DeviceProcess) -> None:
        self.process = process

    def run_packs(self, packs: Sequence[Pack], outcomes: list[Outcome]) -> None:
        """It adds to `outcomes` as it goes, so that they are kept if the device is lost on the way."""
        while packs:
            if len(packs[0]) > 1 and self.process.spec.packs_in_turn and not self.process.is_warm:
                # A slow first call is forgiven. Run it alone, so that a hang in the pack is not.
                packs = [packs[0][:1], packs[0][1:], *packs[1:]]
            done = self._attempt(packs)
            for pack, some in zip(packs, done, strict=False):
                some = acquitted_of_profiler(self.process, pack, some[0].fault) or some
                if not (fault := some[0].fault):
                    outcomes += map(self._recorded, some)
                elif len(pack) == 1:
                    outcomes.append(self._recorded(self._settle(pack[0], some[0])))
                else:
                    self._split(pack, fault, outcomes)
            packs = packs[len(done) :]

    def _attempt(self, packs: Sequence[Pack]) -> list[list[Outcome]]:
        """It may stop after any pack."""
        return self.process.run_packs(packs)

    def _recorded(self, outcome: Outcome) -> Outcome:
        return outcome

    def _settle(self, job: Job, outcome: Outcome) -> Outcome:
        """The last word on a job that failed in a pack of its own."""
        return outcome

    def _split(self, pack: Pack, fault: Fault, outcomes: list[Outcome]) -> None:
        halves = [pack[: len(pack) // 2], pack[len(pack) // 2 :]]
        # Jobs that ran in turn go one by one, so that each still follows the same calls as before.
        self.run_packs([[job] for job in pack] if self.process.spec.packs_in_turn else halves, outcomes)
