"""The names of the layers that a case came from, as one text in a row and as a comment in a list of cases."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweep.model.text import one_line, shorten

COMMENT = "# layers: "
_SHOWN = 3
_LONGEST_NAME = 200


def layers_text(names: Iterable[str]) -> str:
    return ", ".join(
        dict.fromkeys(shorten(one_line(name.replace(", ", ",")), _LONGEST_NAME) for name in names)
    )


def layer_names(text: str) -> list[str]:
    return text.split(", ") if text else []


def with_layers(line: str, text: str) -> str:
    return f"{line}  {COMMENT}{text}" if text else line


def save_layer(path: Path, case: object, arrays: Mapping[str, Any], name: str) -> None:
    """It writes one convolution's own tensors, as `sweep case --data` reads them."""
    import numpy as np

    np.savez(path, **{**arrays, "case": str(case), "layer": name})


def some_layers(names: Sequence[str]) -> str:
    others = len(names[_SHOWN:])
    return ", ".join(names[:_SHOWN]) + (f" and {others:,} more" if others else "")
