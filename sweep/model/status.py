"""The verdicts on a tensor."""

from enum import Enum


class Status(str, Enum):
    EXACT = "exact"
    CLOSE = "close"
    IMPRECISE = "imprecise"
    WRONG = "wrong"
    WRONG_SHAPE = "wrong_shape"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"

    def __str__(self) -> str:
        return self.value


ALWAYS_FAILING = frozenset({Status.WRONG, Status.WRONG_SHAPE, Status.ERROR, Status.CRASH, Status.TIMEOUT})
