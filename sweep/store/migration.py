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
from sweep.model.roles import TENSORS
from sweep.model.verdict import Status
from sweep.store.manifest import FORMAT_VERSION, Failures
from sweep.store.records import as_record
from sweep.store.schema import FACT_COLUMNS, LATER_KEYS, SCHEMA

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
_LATER_TEXTS = {"layers", "library_bug", "calls", "failed_call", "rerun"}
# Both releases lacked these options, or left them out of a device's `flags` while they had their defaults.
_STATIC = {"shapes": "static"}
_ISA, _GUARD, _PROFILE, _INT8 = {"isa": "native"}, {"guard": "off"}, {"profile": "off"}, {"int8": "qdq"}
_OWN_GUARD = {"guard": "auto"}
_UNRECORDED_DEFAULTS = {
    **dict.fromkeys(("xla", "iree", "jax", "torchax"), _ISA),
    **dict.fromkeys(("planted fault", "correct control"), _OWN_GUARD),
    "cpu": {"engine": "default", **_GUARD, **_ISA, **_PROFILE},
    "inductor": _ISA | {"cudnn": "on", "training": "off"} | _STATIC,
    "python file": _OWN_GUARD | _ISA,
    "onnxruntime": _INT8 | _PROFILE | {"tf32": "off"} | _STATIC,
    "opencv": _INT8,
    "openvino": _INT8 | _ISA | _PROFILE | {"precision": "pinned"} | _STATIC,
}
# How the reasons of the rules begin that format 1 shipped for any file.
_SHIPPED_FOR_FILES = ("oneDNN ", "PyTorch's own CPU kernels ")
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
    """Any other key that a release lacked has its default in the manifest's definition."""
    return stored | {
        "format_version": FORMAT_VERSION,
        "plan": {"has_twins": False} | stored["plan"],
        "known": stored["known"] | {"rules": list(map(_todays_rule, stored["known"]["rules"]))},
        "devices": [_todays_device(one, stored["format_version"]) for one in stored["devices"]],
    }


def _todays_rule(rule: dict[str, Any]) -> dict[str, Any]:
    """Without `in_library`, a shipped rule would excuse the bugs of the user's own file too."""
    return {"in_library": "*.py" in rule["device"] and rule["reason"].startswith(_SHIPPED_FOR_FILES)} | rule


def _todays_device(device: dict[str, Any], version: int) -> dict[str, Any]:
    device = {"libraries": None} | device
    if version == 1:
        module, _, name = device["back_end"].partition(":")
        built_in = module.startswith("sweep.") and _BACK_ENDS.get(name)
        device["back_end"] = built_in or device["target"].partition(":")[0]
        # Its name for the hardware ignored a cap on oneDNN's instruction set.
        cap = device["flags"].get("ONEDNN_MAX_CPU_ISA", "").upper().partition("_")[0]
        if cap in ("AVX2", "AVX", "SSE41") and device["flags"].get("onednn") == "on":
            device["hardware"] = re.sub(r"\(AVX(2|512)\)$", f"({cap})", device["hardware"])
    return device | {"flags": _UNRECORDED_DEFAULTS.get(device["back_end"], {}) | device["flags"]}


def todays_carried(stored: dict[str, Any], checked: Callable[[], Mapping[str, list[str]]]) -> Failures:
    """Format 1 did not store which tensors failed, so all count that the device has ever `checked`."""
    tensors, usual = stored.get("tensors", {}), {} if "tensors" in stored else checked()
    return {
        label: {line: tensors.get(label, {}).get(line, usual.get(label, list(TENSORS))) for line in lines}
        for label, lines in as_record(stored["failing"], dict[str, list[str]]).items()
    }


def todays_rows(table: pa.Table) -> pa.Table:
    """The table with the later columns that it lacks, as far as they follow from those that it has."""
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
        added["relative_error"] = pa.chunked_array([pa.nulls(len(table), pa.float64())])
    for name in added.keys() - present:
        table = table.append_column(name, added[name])
    return table.select([name for name in SCHEMA.names if name in present or name in added])


def facts_in(status: str, message: str) -> dict[str, str]:
    own = _AFTER_THE_FAULT.split(_BEFORE_THE_FAULT.sub("", message, count=1))[0]
    facts = [fact for fact, phrase in _PHRASES.items() if phrase in message]
    cause = CHANGED_OPERANDS if Fact.CHANGED_OPERANDS in facts else ""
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
