"""Bringing what an earlier release stored into today's form. Every reader goes through here."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.errors import BadInput
from sweep.model.keys import AXIS_KEYS, KEYS, Key
from sweep.model.kinds import axis_names
from sweep.model.line import parse_line
from sweep.model.notes import CHANGED_OPERANDS, Fact, cause_of_error
from sweep.model.verdict import Status
from sweep.store.schema import FACT_COLUMNS, LATER_KEYS, SCHEMA

FORMAT_VERSION = 2

# Format 1 stored the import path of a device's class, and knew a failure's facts only by these words.
_BACK_ENDS = {"FileDevice": "python file", "TorchDevice": "torch device"}
_BACK_ENDS |= {"Planted": "planted fault", "Stored": "stored results"}
_PHRASES = {
    Fact.CHANGED_OPERANDS: "the call changed its operands",
    Fact.NEVER_WRITTEN: "probably never written",
    Fact.OVERFLOW: "overflow of a partial sum",
    Fact.LEAKED: "non-finite values leaked",
    Fact.SPREAD: "non-finite values spread",
}
_LATER_TEXTS = {"layers", "library_bug"}
_LATER_COUNTS = {"imported": {}, "emptied": [], "twins": 0, "has_twins": False, "made_invalid": {}}
_BEFORE_THE_FAULT = re.compile(
    r"^(known: .*?; (?=\w+(Error|Exception)\b|the worker|no answer|shape|dtype|only |in a rerun))?"
    r"(only (sometimes|in company).*?: (?=\w+(Error|Exception)\b|the worker|no answer))?"
    r"(in a rerun on [a-z ]+, )?",
    re.DOTALL,
)
_AFTER_THE_FAULT = re.compile(r"; (before that|repeats differed|only sometimes)|\n")
_ENDING = re.compile(r"SIG[A-Z0-9]+|signal [0-9]+|exited with code [0-9]+|$")
_BROKEN_CASE = re.compile(r"(?<=only in company: it passes, but `).*?(?=` then fails)|$")


def todays_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    devices = [
        {"remarks": [], "require_checked": None, "saturates": False, "libraries": None} | one
        for one in stored["devices"]
    ]
    if stored["format_version"] == 1:
        for one in devices:
            module, _, name = one["back_end"].partition(":")
            built_in = module.startswith("sweep.") and _BACK_ENDS.get(name)
            one["back_end"] = built_in or one["target"].partition(":")[0]
    met = [{"example_passes": False} | one for one in stored["known"]["met"]]
    return {
        **stored,
        **{name: stored.get(name, {}) for name in ("failed_before", "broken_devices")},
        "notes": stored.get("notes", []),
        "format_version": FORMAT_VERSION,
        "plan": _LATER_COUNTS | stored["plan"],
        "known": stored["known"] | {"met": met},
        "devices": devices,
    }


def todays_rows(table: pa.Table) -> pa.Table:
    """With the later columns that it lacks, as far as they follow from those that it has."""
    present = set(table.column_names)
    added: dict[str, pa.ChunkedArray] = {}
    if {"status", "message"} <= present and not present.issuperset(FACT_COLUMNS):
        both = pc.binary_join_element_wise(table["status"], table["message"], " ")
        added |= _for_each_distinct(both, lambda text: facts_in(*text.split(" ", 1)), FACT_COLUMNS)
    for key in LATER_KEYS:
        needed = {"case", "padding_mode", *KEYS[key.follows or "size"].columns()}
        if needed <= present and not present.issuperset(key.columns()):
            added |= columns_from_lines(key, table)
    if "case" in present:
        added |= {name: pa.chunked_array([pa.repeat("", len(table))]) for name in _LATER_TEXTS - present}
    for name in added.keys() - present:
        table = table.append_column(name, added[name])
    return table.select([name for name in SCHEMA.names if name in present or name in added])


def facts_in(status: str, message: str) -> dict[str, str]:
    own = _AFTER_THE_FAULT.split(_BEFORE_THE_FAULT.sub("", message, count=1))[0]
    facts = [fact for fact, phrase in _PHRASES.items() if phrase in message]
    cause = CHANGED_OPERANDS * (Fact.CHANGED_OPERANDS in facts)
    if status == Status.ERROR:
        cause = cause_of_error(own)
    elif status == Status.CRASH:
        cause = next(_ENDING.finditer(own))[0]
    elif status == Status.WRONG_SHAPE:
        cause = "dtype" if own.startswith("dtype") else "shape"
    broken = next(_BROKEN_CASE.finditer(message))[0]
    return {"cause": cause, "notes": " ".join(fact.tag for fact in facts), "breaks_case": broken}


def columns_from_lines(key: Key, table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Nearly all rows get the key's default. Only a line that may say otherwise is read, as that is slow."""

    def flat(line: str) -> dict[str, Any]:
        with suppress(BadInput):  # a file may have been edited
            return parse_line(line).flat()
        return {}

    doubtful = pc.or_(
        pc.match_substring(table["case"], f" {key.name}="), pc.not_equal(table["padding_mode"], "explicit")
    )
    read = _for_each_distinct(pc.if_else(doubtful, table["case"], None), flat, key.columns())
    if key.follows:
        defaults = [table[name] for name in KEYS[key.follows].columns()]
    elif key.name in AXIS_KEYS:
        defaults = [pc.if_else(pc.is_valid(table[name]), key.default, None) for name in axis_names("size")]
    else:
        defaults = [key.default]
    return {name: pc.if_else(doubtful, read[name], one) for name, one in zip(read, defaults, strict=True)}


def _for_each_distinct(
    texts: pa.ChunkedArray, derive: Callable[[str], Mapping[str, Any]], names: Sequence[str]
) -> dict[str, pa.ChunkedArray]:
    encoded = texts.combine_chunks().dictionary_encode()
    derived = pa.Table.from_pylist(
        list(map(derive, encoded.dictionary.to_pylist())), pa.schema(map(SCHEMA.field, names))
    )
    return dict(zip(names, derived.take(encoded.indices).columns, strict=True))
