"""Dataclasses in JSON files."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from sweep.store.export import write_whole

Record = TypeVar("Record")


def as_record(stored: Any, kind: type[Record]) -> Record:
    """Raises ValueError, which names the key, if `stored` does not have the types of `kind`."""
    import msgspec  # the hardware test must run without it

    return msgspec.convert(stored, kind, dec_hook=lambda _, value: Counter(as_record(value, dict[str, int])))


def as_plain(record: object) -> Any:
    import msgspec

    return msgspec.to_builtins(record, enc_hook=str)


def write_json(path: Path, record: object) -> None:
    write_whole(path, json.dumps(as_plain(record), indent=2).encode() + b"\n")
