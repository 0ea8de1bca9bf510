"""A lane and its device in the command's own process, where a debugger or a sanitizer can see the kernel."""

import bdb
import faulthandler
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sweep.devices.base import Device
from sweep.devices.spec import DeviceSpec
from sweep.devices.user_code import failure_of
from sweep.model.errors import SweepError
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.runner import wire
from sweep.runner.lane import Lane
from sweep.runner.memory import poison_fresh_memory
from sweep.runner.orders import LaneSetup
from sweep.runner.outcome import Fault, Outcome
from sweep.runner.process import DeviceProcess
from sweep.runner.site import Found, Site, Team
from sweep.runner.worker import refusal_of


class OwnProcess(DeviceProcess):
    """It has no time limit, and no fresh worker: the device is started once."""

    is_our_own = True

    def __init__(self, spec: DeviceSpec, limits: object, environment: object, echo: bool) -> None:
        """Only with `echo` does a person watch, and may the process keep the hooks for debugging."""
        self._is_watched = echo
        self.spec, self.info, self._pid = spec, None, None
        self._device: Device | None = None

    @property
    def has_a_worker(self) -> bool:
        return True

    @property
    def is_warm(self) -> bool:
        return True

    def launch(self) -> Any:
        return None

    def start(self) -> DeviceInfo:
        if self._device is None:
            self._device = device = self.spec.device()
            if self._is_watched:
                faulthandler.enable(sys.__stderr__ or 2, all_threads=False)
                sys.addaudithook(self._notice_breakpoints)
            if refusal := refusal_of(device.load) or refusal_of(
                lambda: setattr(self, "info", device.start())
            ):
                raise refusal
            poison_fresh_memory()
            self._has_stopped = False
        assert self.info is not None
        return self.info

    def run_packs(self, packs: Sequence[Sequence[Job]], limit: float | None = None) -> list[list[Outcome]]:
        assert self._device is not None
        outcomes: list[list[Outcome]] = []
        for pack in packs:
            answers: list[dict[str, Answer]] = [{} for _ in pack]
            try:
                # On copies, as a worker would get, since the reference shares these arrays.
                for index, some in self._device.replies(pickle.loads(wire.dumps(list(pack)))):
                    answers[index].update(some)
            except bdb.BdbQuit:
                raise KeyboardInterrupt from None
            except (Exception, SystemExit) as error:
                fault = Fault(**vars(failure_of(error)))
                return [*outcomes, [Outcome.of(*one, fault) for one in zip(pack, answers, strict=True)]]
            finally:
                # Judging one case can take a hundred calls, and nobody wants to step through them all.
                if self._has_stopped:
                    sys.breakpointhook = lambda *_, **__: None
            outcomes.append(list(map(Outcome.of, pack, answers)))
        return outcomes

    def ask(self, task: Callable[[Device], Any], limit: float) -> Any:
        assert self._device is not None
        try:
            return task(self._device)
        except SweepError:
            raise
        except Exception as error:
            return Fault(**vars(failure_of(error)))

    def _notice_breakpoints(self, event: str, _: object) -> None:
        if event == "builtins.breakpoint":
            self._has_stopped = True

    def start_if_stopped(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def close(self) -> None:
        poison_fresh_memory(on=False)


class OwnSite(Site):
    def __init__(self, setup: LaneSetup) -> None:
        self._lane = Lane(setup, OwnProcess)
        self._orders: list[tuple[object, Any]] = []

    def probe(self) -> Found:
        return self._lane.probe()

    def staff(self, infos: Mapping[str, DeviceInfo]) -> list[Team]:
        return [tuple(infos)]

    def has_room(self, team: Team) -> bool:
        return not self._orders

    def submit(self, team: Team, ticket: object, order: object) -> None:
        self._orders.append((ticket, order))

    def replies(self) -> list[tuple[object, object]]:
        ticket, order = self._orders.pop()
        return [(ticket, self._lane.run(*order))]

    def close(self) -> None:
        self._lane.close()
