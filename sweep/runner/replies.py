"""What a worker says. Results travel as plain values, which pickle several times as fast as objects do."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sweep.devices.base import Reply
from sweep.model.job import Answer, Computed
from sweep.runner.wire import flatten, unflatten

PACK_DONE = "done"


@dataclass(frozen=True)
class Raised:
    text: str


def encode(reply: Reply) -> tuple[int, dict[str, Any]]:
    index, answers = reply
    return index, {
        name: (flatten(one.values), one.dtype, one.kernel, one.changed_operands)
        if isinstance(one, Computed) and type(one.values) is np.ndarray
        else one
        for name, one in answers.items()
    }


def decode(answers: dict[str, Any]) -> dict[str, Answer]:
    return {
        name: Computed(unflatten(*one[0]), *one[1:]) if type(one) is tuple else one
        for name, one in answers.items()
    }
