"""The catalogue: a module for each kind of fault. Most follow the pattern of a public bug report."""

from sweep.selftest.fault import PlantedFault
from sweep.selftest.faults import (
    borders,
    calls,
    channels,
    data,
    deployed,
    gradients,
    guarded,
    layouts,
    memory,
    precision,
    special,
    tails,
)

CATALOGUE = {
    value.name: value
    for module in (
        borders,
        channels,
        tails,
        layouts,
        gradients,
        precision,
        special,
        data,
        calls,
        memory,
        guarded,
        deployed,
    )
    for value in vars(module).values()
    if isinstance(value, PlantedFault)
}
