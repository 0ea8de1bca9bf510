"""Find where a device computes convolutions wrongly."""

from typing import TYPE_CHECKING, Any

from sweep.model.errors import BadInput, IncompleteRun, SweepError

if TYPE_CHECKING:
    from sweep.api import assert_correct, capture, compare, load, run

__version__ = "0.1.0"
__all__ = ["BadInput", "IncompleteRun", "SweepError", "assert_correct", "capture", "compare", "load", "run"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `sweep --help` and the child processes do not import pandas.
    if name in ("assert_correct", "capture", "compare", "load", "run"):
        from sweep import api

        return getattr(api, name)
    raise AttributeError(f"module 'sweep' has no attribute {name!r}")
