"""Paths as users type them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. Like a shell, and unlike pathlib, it leaves `~$layers.xlsx` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
