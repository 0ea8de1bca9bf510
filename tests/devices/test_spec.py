from pathlib import Path

import pytest

from sweep import BadInput
from sweep.devices.spec import find_label, parse_devices


def labels(*texts):
    return [spec.label for spec in parse_devices(texts)]


def test_options_belong_to_the_device_before_them():
    assert labels("cpu,threads=1,onednn=off,xla,compile=fast") == [
        "cpu,onednn=off,threads=1",
        "xla,compile=fast",
    ]


def test_a_label_drops_defaults_and_yields_to_a_name():
    assert labels("cpu,onednn=true", "cuda:1,tf32=off", "mps", "xla,name=tpu box") == [
        "cpu",
        "cuda:1",
        "mps",
        "tpu box",
    ]


def test_a_file_may_have_commas_and_equals_in_its_name(workdir):
    Path("a=1,b.py").touch()
    assert labels("a=1,b.py", "cpu") == ["a=1,b.py", "cpu"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu,onedn=off", "did you mean 'onednn'"),
        ("cpu,threads=0", "from 1 to"),
        ("xla,compile=fsat", "did you mean 'fast'"),
        ("tf32=on", "follows its device"),
        ("cpu,cpu,onednn=on", "two devices are called 'cpu'"),
        ("cpu,,xla", "stray comma"),
        ("nowhere.py", "no file"),
        ("CPU", "did you mean 'cpu'"),
    ],
)
def test_a_bad_device_is_explained(text, message):
    with pytest.raises(BadInput, match=message):
        parse_devices([text])


def test_the_baseline_is_found_by_label_items_or_unique_name():
    specs = parse_devices(["cpu,cpu,threads=1,onednn=off,xla,compile=fast"])
    assert find_label("cpu", specs) == "cpu"
    assert find_label("cpu,threads=1,onednn=off", specs) == "cpu,onednn=off,threads=1"
    assert find_label("xla", specs) == "xla,compile=fast"
    with pytest.raises(BadInput, match="not one of the run's devices"):
        find_label("cuda", specs)
