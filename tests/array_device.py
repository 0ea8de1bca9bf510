"""A NumPy device in the test's own process, for the logic of stores, nights and diffs."""

from sweep.devices import registry
from sweep.devices.base import Device
from sweep.judge.stages import compute
from sweep.model.dtypes import DTYPES
from sweep.model.job import Computed, DeviceInfo
from sweep.runner.in_process import OwnSite
from sweep.runs import execution


class Arrays(Device):
    """It is right, but for the cases whose lines a test puts in `wrong` or `declined`."""

    wrong = frozenset()
    declined = frozenset()

    def load(self):
        pass

    def start(self):
        return DeviceInfo("cpu", "NumPy", {"arrays": "1"})

    def declines(self, case):
        return "the test says so" if case.line in self.declined else None

    def run(self, jobs):
        for index, job in jobs.items():
            for name in job.case.tensors:
                dtype, error = job.case.result(name).dtype, int(job.planned.line in self.wrong)
                yield (
                    index,
                    {
                        name: Computed(
                            DTYPES[dtype].round(compute(job.case, job.operands, name) + error), dtype
                        )
                    },
                )


def install_arrays(patch):
    """Adds the device `arrays`, and keeps every run in this process."""
    for table in (registry._NAMED, registry._BUILT_IN):
        patch.setitem(table, "arrays", "tests.array_device:Arrays")
    patch.setattr(execution, "_site", lambda request, setup, display: OwnSite(setup))
    for name in ("wrong", "declined"):
        patch.setattr(Arrays, name, frozenset())
    return Arrays
