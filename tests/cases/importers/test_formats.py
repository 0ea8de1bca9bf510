import gzip
import io
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from sweep import BadInput
from sweep.cases.loading import import_source, load_config

MODEL = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU())


def written_by(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("log.txt", "ic2oc4ih8kh3\n")


def tarred(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log.txt"))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model", b"\x18\0\0\0TFL3\0\0\x0e\0", "a TFLite model"),
        ("model", b"\x18\0\0\0ET12\0\0\x0e\0", "an ExecuTorch program"),
        ("model", b"GGUF\3\0\0\0", "a GGUF file"),
        ("model", b"\x89HDF\r\n\x1a\n\0\0\0\0", "a Keras or HDF5 file"),
        ("model", b'\x40\0\0\0\0\0\0\0{"conv.weight": {}}', "a safetensors file"),
        ("saved_model.pb", b"\x08\x01\x12\x05\x0a\x03\x12\x01", "a TensorFlow model"),
        ("model.mlmodel", b"\x08\x04\x12\x05\x0a\x03\x12\x01", "a Core ML model"),
        ("model", written_by(lambda file: torch.save(MODEL.state_dict(), file)), "a PyTorch checkpoint"),
        ("model", pickle.dumps({"size": 3}), "or a pickle"),
        ("tensor", written_by(lambda file: np.save(file, np.ones(3))), "a NumPy file"),
        ("tensors", written_by(lambda file: np.savez(file, x=np.ones(3))), "a NumPy file"),
        ("layers.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0\0\0", "another kind of workbook"),
        ("logs", written_by(zipped), "an archive"),
        ("logs", written_by(tarred), "an archive"),
        ("weights", np.random.default_rng(0).bytes(3000), "a binary file"),
        ("weights", gzip.compress(bytes(range(256))), "a binary file"),
        (
            "model.xml",
            b'<?xml version="1.0"?>\n<net name="a" version="11">\n<layers>',
            "an OpenVINO IR model",
        ),
        ("model.txt", str(MODEL).encode(), "a printed PyTorch module"),
        ("issue.txt", b"conv = nn.Conv2d(3, 8, 3)\nx = torch.ones(1, 3, 9, 9)\n", "Python source"),
        (
            "net",
            b"import torch\n\ndef f(\n    in_channels, out_channels, kernel_size, stride\n",
            "Python source",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named_by_every_command(workdir, name, content, words):
    Path(name).write_bytes(content)
    for read in (import_source, load_config):
        with pytest.raises(BadInput, match=f"{name}: this is .*{words}.*, which sweep does not read; .+"):
            read(name, {})


def test_other_text_gets_one_message_from_every_command(workdir):
    Path("notes").write_text("nothing to see")
    for read in (import_source, load_config):
        with pytest.raises(BadInput, match="it is none of these: an ONNX file"):
            read("notes", {})
