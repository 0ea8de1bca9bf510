"""Functions of a user's file that were probably meant for sweep, under a name that it does not call."""

import difflib
import re
from collections.abc import Iterator, Sequence
from types import ModuleType

_NEAR = 0.85


def near_misses(module: ModuleType, names: Sequence[str]) -> Iterator[str]:
    """A name that is as near to one that the file defines is taken for a helper of that one."""
    for own, value in list(vars(module).items()):
        if callable(value) and own not in names and not own.startswith("_"):
            scores = {name: _nearness(own, name) for name in names}
            nearest = [name for name in names if scores[name] == max(_NEAR, *scores.values())]
            if nearest and not any(hasattr(module, name) for name in nearest):
                yield f"{own} is never called; did you mean {' or '.join(nearest)}?"


def _nearness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, _usual(one), _usual(other)).ratio()


def _usual(name: str) -> str:
    """In the usual words and their usual order, so that `transposed_conv2d` and `deconv2d` are one."""
    name = re.sub(r"[^a-z0-9]", "", name.lower()).replace("convolution", "conv")
    rest, marks = re.subn(r"transposed?|de(?=conv)", "", name)
    return rest.replace("conv", "convtranspose", 1) if marks else name
