"""Reading the user's own tensors from an .npz file, or from a folder of them."""

import difflib
import hashlib
import itertools
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sweep.cases.config import UNSAVED, Config, Source
from sweep.cases.overrides import read_overrides
from sweep.cases.plan import MAX_CASE_ELEMENTS
from sweep.judge.operands import make_job
from sweep.judge.own_tensors import seed_of
from sweep.judge.quantized import by_filter
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES, FLOAT_DTYPES, QUANTIZED_DTYPES
from sweep.model.errors import BadInput, located, quote
from sweep.model.job import Array, Job
from sweep.model.keys import KEYS, OWN_DATA
from sweep.model.layers import layers_text, with_layers
from sweep.model.line import parse_line, read_keys
from sweep.model.roles import OPERANDS, PLAIN_ROLES, TENSORS
from sweep.model.text import counted

_USUAL_NAMES = (*PLAIN_ROLES, *TENSORS, "case")
# Zero points that a case has in another form.
_ZERO_POINTS = ("input_zero_point", "weight_zero_point")
_NAMES = (*OPERANDS, *_ZERO_POINTS, *TENSORS, "case", "layer")
# An array of such a name changes the result, so leaving it out would blame the device.
_PARAMETER = re.compile(r"zero_?point|zp|scale|offset|eps|^(pad|stride|dilation|group)")
_KEY_THAT_USES = {role: one.only_if[0] for role, one in OPERANDS.items() if one.only_if}
_KEY_THAT_USES |= dict.fromkeys(TENSORS, "grads")
_CURES_OF_A_RANGE = {
    "weight": "save the stored weight with its weight_zero_point; their difference must lie in -128 to 127",
    "bias": "save it in whole steps of input_scale * weight_scale",
}
_MOST_NOTES = 5
_SAVE = "save it with numpy.savez(FILE, input=..., weight=...)"


@dataclass(frozen=True)
class OwnData:
    # With the operands' hash as its seed.
    case: Case
    operands: dict[str, Array]
    # The hash of the results that the file holds; empty if it has none.
    results: str
    notes: list[str]
    layer: str
    too_large: dict[str, float]

    def source(self, name: str, file: Path) -> Source:
        return Source(name, self.case.line, file, self.operands, results=file if self.results else None)


@dataclass(frozen=True)
class OwnFiles:
    """Each lane reads a case's operands when it needs them, since a model's do not fit in memory together."""

    files: Mapping[str, Path]

    def __call__(self, case: Case) -> Job:
        if not case.source.supplied:
            return make_job(case)
        path = self.files[case.line]
        with located(str(path)):
            own = read_data(path, case.line, case.dtype)
        return Job(case, own.operands, origin=str(path), too_large=own.too_large)


def dtypes_to_try(options: Mapping[str, Any]) -> list[str]:
    """Those of `--set dtype`, which asks what would happen to the user's tensors in them."""
    asked = read_overrides({"dtype": options["set"]["dtype"]}) if "dtype" in options.get("set", {}) else {}
    dtypes = [str(one) for one in asked["dtype"].items] if asked else []
    if not {*dtypes} <= {*FLOAT_DTYPES}:
        raise BadInput(f"--set dtype: real tensors can be tried only in {', '.join(FLOAT_DTYPES)}; name one")
    return dtypes


def read_folder(folder: Path, name: str, dtypes: Sequence[str] = (), of_a_model: bool = False) -> Config:
    """Reads the .npz files that `sweep.capture` wrote, or others that hold their case.

    The files of a model are ours and will be gone, so neither their names nor their results count.
    """
    owners: dict[Case, tuple[Path, str]] = {}
    layers: dict[Case, list[str]] = defaultdict(list)
    notes, paths = [], npz_files(folder)
    for path, dtype in itertools.product(paths, dtypes or [""]):
        with located(str(path)):
            own = read_data(path, "", dtype)
            results = "" if dtype or of_a_model else own.results
            first, earlier = owners.setdefault(own.case, (path.absolute(), results))
            if earlier != results:
                raise BadInput(
                    f"it has the operands of {first.name} and other results; run them from two folders"
                )
        if of_a_model:
            layers[own.case].append(own.layer or f"convolution {int(path.stem.partition('_')[0])}")
        else:
            layers[own.case].append(f"{own.layer} in {path.name}" if own.layer else path.name)
            notes += [f"{path.name}: {note}" for note in own.notes if not dtype]
    text = "\n".join(with_layers(case.line, layers_text(names)) for case, names in layers.items())
    has_results = any(results for _, results in owners.values())
    files = {case.line: path for case, (path, _) in owners.items()}
    source = Source(
        name, text, folder.absolute(), files=files, results=folder.absolute() if has_results else None
    )
    unsaved = (
        (folder / UNSAVED).read_text(errors="replace").splitlines() if (folder / UNSAVED).exists() else []
    )
    if of_a_model:
        notes += [f"It skipped {counted(n, 'convolution')}: {why}" for why, n in Counter(unsaved).items()]
    elif unsaved:
        notes.insert(
            0, f"{UNSAVED} says why some convolutions have no file. Remove it to check only the others."
        )
    counts = {
        "problems": len(paths) + len(unsaved),
        "skipped": len(unsaved),
        "repeated": len(paths) - len({path for path, _ in owners.values()}),
    }
    found = [] if of_a_model else [f"Read {name} as your own tensors: {counted(len(paths), 'file')}."]
    return Config(source, list(owners), notes=[*found, *notes[:_MOST_NOTES]], imported=counts)


def npz_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.[nN][pP][zZ]") if not path.name.startswith("."))


def read_data(path: Path, line: str, dtype: str = "") -> OwnData:
    """What the line leaves out of dtype, bias and grads follows the file. So does an empty line.

    A float case is tried in `dtype`, if that is given, and may then have operands that overflow it.
    """
    notes: list[str] = []
    arrays = _arrays(path, notes)
    stored, layer = arrays.pop("case", None), str(arrays.pop("layer", ""))
    if not line and (stored is None or stored.dtype.kind != "U" or stored.ndim):
        raise BadInput("it holds no case line; save one as `case`, or give one to `sweep case --data`")
    line = line or str(stored)
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
            raise BadInput(f"{name} has the dtype {array.dtype}; save real numbers, and bfloat16 as float32")
    case = _case(line, arrays)
    if case.is_quantized:
        arrays = _without_zero_points(case, arrays)
    too_large = {}
    if dtype and not case.is_quantized:
        case, largest = replace(case, dtype=dtype), DTYPES[dtype].largest
        for role in (one for one in case.roles if one in arrays and arrays[one].dtype.kind == "f"):
            values = arrays[role]
            if (reached := float(np.abs(values[np.isfinite(values)]).max(initial=0))) > largest:
                too_large[role], arrays[role] = reached, np.clip(values, -largest, largest)
    operands = {role: _operand(case, role, arrays, notes) for role in case.roles}
    if case.grad_layout == "expanded" and len(np.unique(operands.get("grad_output", []))) > 1:
        raise BadInput("grad_layout=expanded is one number, and grad_output has several; leave that key out")
    if case.is_quantized or "fused" in case.features:
        _check_deployed(operands)
    if unused := [name for name in arrays if name not in (*case.roles, *case.tensors)]:
        _check_left_out_on_purpose(unused, read_keys(line))
        notes.append(f"The case does not use the file's {', '.join(unused)}.")
    seed = seed_of(operands)
    if case.source.supplied and case.seed != seed:
        raise BadInput("these are not the tensors that the line's seed stands for; leave out fill and seed")
    results = b"".join(arrays[name].tobytes() + b"." for name in case.tensors if name in arrays)
    results_hash = hashlib.sha256(results).hexdigest() if results else ""
    return OwnData(replace(case, fill=OWN_DATA, seed=seed), operands, results_hash, notes, layer, too_large)


def _without_zero_points(case: Case, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """A case has the input's zero point as a key, and a weight whose zero point is 0."""
    if "input_zero_point" in arrays and (arrays["input_zero_point"] != case.zero_point).any():
        raise BadInput(
            f"input_zero_point differs from zero_point={case.zero_point}; "
            "save one number, or correct the line"
        )
    kept = {name: array for name, array in arrays.items() if name not in _ZERO_POINTS}
    zero = arrays.get("weight_zero_point", np.zeros(1)).astype(np.float64).reshape(-1)
    if zero.size not in (1, case.out_channels):
        raise BadInput(f"weight_zero_point has {zero.size} values; save one, or one for each output channel")
    if kept["weight"].shape == case.shapes["weight"]:
        kept["weight"] = kept["weight"] - by_filter(np.broadcast_to(zero, case.out_channels), case)
    return kept


def _check_left_out_on_purpose(unused: Sequence[str], stated: Mapping[str, Any]) -> None:
    """The stored results may depend on an operand, and a stored gradient was meant to be judged."""
    for name in unused:
        key = _KEY_THAT_USES.get(name, "dtype")
        if key in ("bias", "grads") and key in stated:
            continue
        if name in TENSORS:
            needed = "bias and grad_output" if name == "grad_bias" else "grad_output"
            cure = f"save {needed} too, or write grads=none"
        else:
            cure = f"write the line's {key} so that it does, or remove the array"
        raise BadInput(f"it holds {name}, which the case does not use; {cure}")


def _check_deployed(operands: Mapping[str, Array]) -> None:
    for role, values in operands.items():
        if not np.isfinite(values).all():
            raise BadInput(f"{role} is not finite, on which fused ops differ; check the bare convolution")
        if (role.endswith("_scale") and values.min() <= 0) or (role == "variance" and values.min() < 0):
            raise BadInput(f"{role} holds {values.min():g}; save positive values")


def _arrays(path: Path, notes: list[str]) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
        for name in sizes:
            near = difflib.get_close_matches(name.lower(), _USUAL_NAMES, 1, 0.8)
            if name not in _NAMES and near and near[0] not in sizes:
                raise BadInput(f"it holds an array {quote(name)}; call it {near[0]}")
            if name not in _NAMES and (name in KEYS or _PARAMETER.search(name.lower())):
                raise BadInput(
                    f"it holds an array {quote(name)}, which sweep would not apply; write it as a key of the "
                    "line, give it a name from docs/models.md, or remove it if no result depends on it"
                )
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
    kinds = (*FLOAT_DTYPES, *(QUANTIZED_DTYPES if "input_scale" in arrays else ()))
    implied: dict[str, Any] = {"dtype": kind if kind in kinds else "float32", "bias": "bias" in arrays}
    implied["grads"] = "all" if "grad_output" in arrays else "none"
    if "input_zero_point" in arrays and arrays["input_zero_point"].size and "input_scale" in arrays:
        implied["zero_point"] = f"{arrays['input_zero_point'].flat[0]:g}"
    # A line that a report printed is whole: what it leaves out is a default.
    added = (
        [] if "fill" in stated else [f"{key}={value}" for key, value in implied.items() if key not in stated]
    )
    return parse_line(" ".join([line, *added]))


def _operand(case: Case, role: str, arrays: Mapping[str, Array], notes: list[str]) -> Array:
    if role not in arrays:
        without = {"bias": ", or write bias=false", "grad_output": ", or write grads=none"}.get(role, "")
        raise BadInput(f"it holds no {role}; add it{without}")
    array, (_, shape, dtype, _) = np.atleast_1d(arrays[role]), case.operand(role)
    if array.shape != shape:
        cure = "correct the line's keys"
        if sorted(array.shape) == sorted(shape):
            cure = "save it with PyTorch's order of axes, channels before height and width, or " + cure
        raise BadInput(f"{role} has shape {list(array.shape)}, and the case needs {list(shape)}; {cure}")
    with np.errstate(invalid="ignore"):
        rounded = DTYPES[dtype].round(np.array(array, np.float64, order="C"))
    if not np.array_equal(rounded, array, equal_nan=True):
        # Any engine rounds a float operand, but none clips an operand or cuts an integer's fraction.
        lost = rounded != array if dtype not in FLOAT_DTYPES else np.isfinite(rounded) != np.isfinite(array)
        if lost.any():
            raise BadInput(
                f"{role} holds {array[lost][0]:g}, which the case's {dtype} cannot hold; "
                + _CURES_OF_A_RANGE.get(role if case.is_quantized else "", "write a dtype that can")
            )
        notes.append(f"{role} was rounded to {dtype}.")
    return rounded
