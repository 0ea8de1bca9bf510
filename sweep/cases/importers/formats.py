"""The formats that users bring and sweep does not read, each with the way on."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

_EXPORT = "convert it to ONNX"
_CAPTURE = "run the model under sweep.capture(), or export it to ONNX"
_NO_SHAPES = f"it lacks the sizes of the layers' inputs, so {_CAPTURE}"
_ORIGINAL = "give the ONNX model that it was made from, or run that model under sweep.capture()"
_TABLE = "list its layers in a table with a header such as op,in_channels,out_channels,size,kernel"
_CONTROLS = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


class Format(NamedTuple):
    name: str
    # Searched for in the start of the file.
    mark: bytes | None
    suffixes: str
    way_on: str


# The first that fits is taken, so a container comes after the formats that use it.
_BINARY = (
    Format("a TFLite model", rb"\A.{4}TFL3", ".tflite", f"{_EXPORT} with tf2onnx"),
    Format("an ExecuTorch program", rb"\A.{4}ET\d\d", ".pte", _ORIGINAL),
    Format("a model in ONNX Runtime's own format", rb"\A.{4}ORTM", ".ort", _ORIGINAL),
    Format("a TensorRT engine", rb"\A[fp]trt", ".engine .plan .trt", _ORIGINAL),
    Format("a Core ML model", None, ".mlmodel", _ORIGINAL),
    Format("an MNN model", None, ".mnn", _ORIGINAL),
    Format("a GGUF file", rb"\AGGUF", ".gguf", _NO_SHAPES),
    Format("a safetensors file", rb'\A.{4}\x00{4}\{"', ".safetensors", _NO_SHAPES),
    Format("a Keras or HDF5 file", rb"\A\x89HDF", ".h5 .hdf5 .keras", f"{_EXPORT} with tf2onnx"),
    Format("MLIR bytecode", rb"\AML\xefR", ".mlirbc", "print it as StableHLO text"),
    Format(
        "a TensorFlow model or another protocol buffer",
        None,
        ".pb",
        f"{_EXPORT} with tf2onnx, or give XLA's program as HLO text",
    ),
    Format(
        "a NumPy file of tensors",
        rb"\A\x93NUMPY|\APK.{28}[\w.]+\.npy",
        ".npy .npz",
        "give an .npz with the arrays input and weight to `sweep case --data`, or its folder to `sweep run`",
    ),
    Format(
        "a PyTorch checkpoint, a saved program or a pickle",
        rb"\A\x80[\x02-\x05]|\APK.*/(data\.pkl|archive_format|data/)",
        ".pt .pth .pt2 .ptl .ckpt .pkl",
        f"sweep never unpickles a file, so load it yourself and {_CAPTURE}",
    ),
    Format("a damaged or locked workbook", None, ".xlsx", "save it again, without a password"),
    Format(
        "another kind of workbook or document",
        rb"\A\xd0\xcf\x11\xe0|\APK.*opendocument",
        ".xls .xlsb .ods .numbers .docx",
        "save its table as .xlsx or CSV",
    ),
    Format(
        "an archive",
        rb"\A(PK\x03\x04|BZh|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|.{257}ustar)",
        "",
        "unpack it, and name a file in it",
    ),
    Format("a binary file", rb"\A", "", f"{_EXPORT} if it is a model, and unpack it if it is compressed"),
)
_TEXT = (
    Format("an OpenVINO IR model", rb"<net\b.*<layers>", "", _ORIGINAL),
    Format("an ncnn model", rb"\A7767517\s", "", _ORIGINAL),
    Format("a Darknet model", rb"^\[convolutional\]", "", f"{_EXPORT}, or {_TABLE}"),
    Format("a Caffe model", rb"convolution_param\s*\{", ".prototxt", f"{_EXPORT}, or {_TABLE}"),
    Format("a TensorFlow model as text", rb'^\s*op: "', ".pbtxt", f"{_EXPORT} with tf2onnx"),
    Format("an ONNX model as text", rb"^[<\s]*ir_version:", ".onnxtxt", "save it as .onnx with onnx.save"),
    Format("a Keras model or its summary", rb'"class_name":|Layer \(type\).*Param #', "", _EXPORT),
    Format("a printed PyTorch module", rb"^\s*\(\w+\): \w+\(|\AConv\w+\(", "", _NO_SHAPES),
    Format("a printed model summary", rb"Layer \(type:", "", _CAPTURE),
    Format(
        "Python source",
        rb"^(import \w+|from [\w.]+ import )|^[^#\n]*\b[Cc]onv\w*[123][dD]\w*\(",
        ".py .ipynb",
        _CAPTURE,
    ),
)


def is_binary(head: bytes) -> bool:
    """A log may hold a stray control character, and UTF-16 holds many."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return False
    return b"\0\0\0" in head[:512] or len(_CONTROLS.findall(head)) > max(len(head) / 100, 1)


def why_unread(head: bytes, suffix: str) -> str | None:
    """The reason is None for text of no known format."""
    formats: Sequence[Format] = _BINARY if is_binary(head) else _TEXT
    for name, mark, suffixes, way_on in formats:
        if suffix in suffixes.split() or (mark and re.search(mark, head, re.DOTALL | re.MULTILINE)):
            return f"this is {name}, which sweep does not read; {way_on}"
    return None
