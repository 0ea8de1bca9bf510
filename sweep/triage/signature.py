"""What makes two failures the same symptom."""

import re
from dataclasses import dataclass

from sweep.model.row import Status

CHANGED_OPERANDS = "the call changed its operands"
# What other notes put before and after a fault's own words.
_FRAMING = re.compile(
    r"^(known: .*?; (?=\w+(Error|Exception)\b|the worker|no answer|shape|dtype|only |in a rerun))?"
    r"(only (sometimes|in company).*?: (?=\w+(Error|Exception)\b|the worker|no answer))?"
    r"(in a rerun on [a-z ]+, )?",
    re.DOTALL,
)
_NOTES = re.compile(r"; (before that|repeats differed|only sometimes)|\n")
_NUMBERS = re.compile(
    r"(?<=\w)<[^ ]*>|0[xX][0-9a-fA-F]+|[\[(][-0-9, ]*[\])]"
    # Hexadecimal with no prefix, but not a short name such as f32.
    r"|(?<![^\W_])(?<!line )-?(?!b?f[0-9]{1,2}\b)"
    r"((?=[a-fA-F]*[0-9])[0-9a-fA-F]+|[a-fA-F]{6,})(?![^\W_]|\.[0-9])"
    r"|(?<![A-Za-z])(?<!line )(?<![0-9])-?[0-9][0-9.x]*"
)


@dataclass(frozen=True)
class Signature:
    status: Status
    # The part of the message that does not change from case to case.
    cause: str

    @classmethod
    def of(cls, status: Status, message: str) -> "Signature":
        own = _NOTES.split(_FRAMING.sub("", message, count=1))[0]
        cause = ""
        if status is Status.ERROR:
            cause = _NUMBERS.sub("N", own)
        elif status is Status.CRASH:
            ending = re.search(r"SIG[A-Z0-9]+|signal [0-9]+|exited with code [0-9]+", own)
            cause = ending[0] if ending else ""
        elif status is Status.WRONG_SHAPE:
            cause = "dtype" if own.startswith("dtype") else "shape"
        elif CHANGED_OPERANDS in message:
            cause = CHANGED_OPERANDS
        return cls(status, cause)
