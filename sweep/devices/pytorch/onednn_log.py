"""The oneDNN implementations that each call ran, from oneDNN's own log. Only device processes import this."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace

import torch

from sweep.model.job import Answer, Computed

_LINE = re.compile(rb",exec,cpu,(?:de)?convolution,([^,]+),(forward|backward_data|backward_weights)")
_DIRECTIONS = {"output": b"forward", "grad_input": b"backward_data"}


class OnednnLog:
    """oneDNN writes to standard output, so that goes to a file from here on."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        os.dup2(self._file.fileno(), 1)
        torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON).__enter__()

    def naming_kernels(self, stages: Iterator[dict[str, Answer]]) -> Iterator[dict[str, Answer]]:
        for answers in stages:
            self._file.seek(0)
            ran = _LINE.findall(self._file.read())
            self._file.truncate(0)
            for tensor, answer in answers.items():
                wanted = _DIRECTIONS.get(tensor, b"backward_weights")
                names = "; ".join(
                    dict.fromkeys(name.decode() for name, direction in ran if direction == wanted)
                )
                if names and isinstance(answer, Computed):
                    answers[tensor] = replace(answer, kernel=f"{answer.kernel}: {names}")
            yield answers
