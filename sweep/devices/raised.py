"""An exception as a row's message."""

import os
import traceback
from pathlib import Path

_NOT_THE_USERS = (f"{Path(__file__).parent.parent}/", f"{Path(os.__file__).parent}/", "<")


def is_users_file(path: str) -> bool:
    return not path.startswith(_NOT_THE_USERS) and "site-packages" not in path


def describe(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".strip().removesuffix(":")
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if is_users_file(frame.filename) and Path(frame.filename).is_file()]
    return f"{text} ({Path(users[-1].filename).name}, line {users[-1].lineno})" if users else text
