"""Reading the user's own tensors from an .npz file."""

import difflib
import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sweep.cases.plan import MAX_CASE_ELEMENTS
from sweep.judge.dtypes import FORMATS
from sweep.model.case import Case
from sweep.model.errors import BadInput, quote
from sweep.model.job import Array
from sweep.model.keys import OWN_DATA
from sweep.model.line import parse_line, read_keys
from sweep.model.tensors import OPERANDS, TENSORS

_NAMES = (*OPERANDS, *TENSORS, "case")
_SAVE = "save it with numpy.savez(FILE, input=..., weight=...)"


@dataclass(frozen=True)
class OwnData:
    # With the operands' hash as its seed.
    case: Case
    operands: dict[str, Array]
    has_results: bool
    notes: list[str]


def read_data(path: Path, line: str) -> OwnData:
    """What the line leaves out of dtype, bias and grads follows the file. So does an empty line."""
    notes: list[str] = []
    arrays = _arrays(path, notes)
    stored = arrays.pop("case", None)
    if not line and (stored is None or stored.dtype.kind != "U" or stored.ndim):
        raise BadInput("it holds no case line; give one before --data")
    line = line or str(stored)
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
            raise BadInput(f"{name} has the dtype {array.dtype}; save real numbers, and bfloat16 as float32")
    case = _case(line, arrays)
    operands = {role: _operand(case, role, arrays, notes) for role in case.roles}
    if case.grad_layout == "expanded" and len(np.unique(operands.get("grad_output", []))) > 1:
        raise BadInput("grad_layout=expanded is one number, and grad_output has several; leave that key out")
    if unused := [name for name in arrays if name not in (*case.roles, *case.tensors)]:
        notes.append(f"The case does not use the file's {', '.join(unused)}.")

    digest = hashlib.sha256(b"".join(array.astype("<f8").tobytes() for array in operands.values())).digest()
    # 48 bits, which a spreadsheet and JSON keep whole.
    seed = int.from_bytes(digest[:6])
    if case.source.supplied and case.seed != seed:
        raise BadInput("these are not the tensors that the line's seed stands for; leave out fill and seed")
    has_results = any(name in arrays for name in case.tensors)
    return OwnData(replace(case, fill=OWN_DATA, seed=seed), operands, has_results, notes)


def _arrays(path: Path, notes: list[str]) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
        for name in sizes:
            near = difflib.get_close_matches(name.lower(), _NAMES, 1, 0.8)
            if name not in _NAMES and near and near[0] not in sizes:
                raise BadInput(f"it holds an array {quote(name)}; call it {near[0]}")
            if name in _NAMES and sizes[name] > 8 * MAX_CASE_ELEMENTS:
                raise BadInput(
                    f"{name} is over the limit of {MAX_CASE_ELEMENTS:,} elements; save fewer samples"
                )
        if others := [quote(name) for name in sizes if name not in _NAMES]:
            notes.append(f"Left out, as sweep knows no such tensors: {', '.join(others[:10])}.")
        for name in ("input", "weight"):
            if name not in sizes:
                raise BadInput(f"it holds no {name}, only {quote(list(sizes))}; {_SAVE}")
        with np.load(path, allow_pickle=False) as file:
            return {name: np.asarray(file[name]) for name in sizes if name in _NAMES}
    except OSError as error:
        raise BadInput(f"{error.strerror or error}; name an .npz file") from None
    except BadInput:
        raise
    except Exception as error:
        cause = "it holds a pickle, which sweep never opens" if "pickle" in str(error) else str(error)
        raise BadInput(f"{cause}; {_SAVE}") from None


def _case(line: str, arrays: Mapping[str, Array]) -> Case:
    stated = read_keys(line)
    if stated.get("fill", OWN_DATA) != OWN_DATA or ("seed" in stated and "fill" not in stated):
        raise BadInput("the file takes the place of fill and seed; leave them out of the line")
    kind = arrays["input"].dtype.name
    implied: dict[str, Any] = {"dtype": kind if kind in FORMATS else "float32", "bias": "bias" in arrays}
    implied["grads"] = "all" if "grad_output" in arrays else "none"
    # A line that a report printed is whole: what it leaves out is a default.
    added = (
        [] if "fill" in stated else [f"{key}={value}" for key, value in implied.items() if key not in stated]
    )
    return parse_line(" ".join([line, *added]))


def _operand(case: Case, role: str, arrays: Mapping[str, Array], notes: list[str]) -> Array:
    if role not in arrays:
        raise BadInput(
            f"it holds no {role}; add it, or write {'bias=false' if role == 'bias' else 'grads=none'}"
        )
    array, (_, shape, dtype, _) = arrays[role], case.operand(role)
    if array.shape != shape:
        cure = "correct the line's keys"
        if sorted(array.shape) == sorted(shape):
            cure = "save it with PyTorch's order of axes, channels before height and width, or " + cure
        raise BadInput(f"{role} has shape {list(array.shape)}, and the case needs {list(shape)}; {cure}")
    with np.errstate(invalid="ignore"):
        rounded = FORMATS[dtype].round(np.array(array, np.float64, order="C"))
    if not np.array_equal(rounded, array, equal_nan=True):
        notes.append(f"{role} was rounded to {dtype}.")
    return rounded
