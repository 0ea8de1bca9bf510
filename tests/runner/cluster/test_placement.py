import os
from pathlib import Path

import pytest

from sweep.devices.base import Unavailable
from sweep.devices.spec import parse_devices
from sweep.model.errors import BadInput
from sweep.model.job import DeviceInfo
from sweep.runner.cluster import bundle
from sweep.runner.cluster.placement import Node, accelerators_of, form_teams, team_of
from sweep.runner.site import Demand


def node(name, cores, resources=(), **devices):
    found = {
        label: DeviceInfo(*what.split(), {}) if what else Unavailable(f"no {label} on {name}")
        for label, what in devices.items()
    }
    return Node(name, name, {"CPU": cores, **dict(resources)}, found)


@pytest.mark.parametrize("order", [1, -1])
def test_each_device_gets_one_kind_of_hardware_and_as_much_company_as_a_node_has(order):
    nodes = [
        node("plain", 96, cpu="cpu epyc", cuda="", xla="cpu epyc", mps=""),
        node("gpu", 8, {"GPU": 2}, cpu="cpu xeon", cuda="cuda h100", xla="cpu xeon", mps=""),
        node("old gpu", 4, {"GPU": 1}, cpu="cpu xeon", cuda="cuda t4", xla="", mps=""),
        node("tpu", 64, {"TPU": 4}, cpu="cpu milan", cuda="", xla="tpu v5", mps=""),
    ][::order]
    found, teams = form_teams(nodes, {"cpu": set(), "cuda": {"GPU"}, "xla": {"TPU"}, "mps": set()})
    hardware = {team: [info.hardware for info in infos.values()] for team, infos in teams.items()}
    assert hardware == {("cpu", "cuda"): ["xeon", "h100"], ("xla",): ["v5"]}
    assert "on tpu: no mps on tpu" in str(found["mps"])


def test_a_node_that_holds_two_teams_serves_the_one_that_has_no_other():
    nodes = [
        node("gpu", 8, {"GPU": 1}, file="cpu xeon", tvm=""),
        node("plain", 8, file="cpu xeon", tvm="cpu xeon"),
    ]
    _, teams = form_teams(nodes, {"file": {"GPU"}, "tvm": set()})
    assert [team_of(one, teams, nodes) for one in nodes] == [("file",), ("tvm",)]


@pytest.mark.parametrize(
    ("lanes", "kind", "shares"),
    [
        (16, "GPU", {"CPU": 0.5, "GPU": 0.25}),
        (9, "GPU", {"CPU": 0.8888, "GPU": 0.3333}),
        (2, "GPU", {"CPU": 1, "GPU": 1}),
        (1, "TPU", {"CPU": 1, "TPU": 8}),
        (1, "none", {"CPU": 1}),
    ],
)
def test_the_lanes_of_a_node_fit_on_it_and_spread_over_its_gpus(lanes, kind, shares):
    assert node("host", 8, {"GPU": 4, "TPU": 8}).shares(lanes, [kind]) == shares


@pytest.mark.parametrize(
    ("cores", "a_gpu", "is_per_gpu", "lanes", "gpus_used"),
    [
        (96, 1, True, 8, 8),
        (96, 8, True, 16, 8),
        (12, 8, True, 8, 8),
        (4, 8, True, 4, 4),
        (96, 2, False, 2, 2),
    ],
)
def test_a_node_of_eight_gpus_gets_lanes_for_all_of_them(cores, a_gpu, is_per_gpu, lanes, gpus_used):
    host = node("host", cores, {"GPU": 8, "memory": 2**40})
    info = DeviceInfo("cuda", "h100", {}, max_processes=a_gpu, is_per_gpu=is_per_gpu)
    assert host.lanes(Demand(), [info], ["GPU"]) == lanes
    assert lanes * host.shares(lanes, ["GPU"])["GPU"] == gpus_used


def test_a_lane_asks_only_for_what_its_devices_may_use(kernel):
    asked = {
        "cpu": set(),
        "cuda:0": {"GPU"},
        "xla": {"TPU"},
        "xla,platform=cpu": set(),
        "jax,target=tpu": {"TPU"},
        "onnxruntime,target=tensorrt": {"GPU"},
        kernel("DEVICE = 'cuda'"): {"GPU"},
        kernel("# the output's shape, which we ship", "plain.py"): set(),
    }
    assert {name: accelerators_of(parse_devices([name])[0]) for name in asked} == asked


def test_a_file_takes_along_what_it_imports_and_names_and_nothing_else(workdir):
    files = {
        "home/kernel.py": "import tiles\nfrom ops.conv import run\nload(HERE / 'csrc' / 'conv.cu', '../key')",
        "home/tiles.py": "TABLE = open('tuned table.json')",
        "home/tuned table.json": '"secret.env"',
        "home/ops/__init__.py": "",
        "home/ops/conv.py": "from . import fast",
        "home/ops/fast.cpython-311-x86_64-linux-gnu.so": "",
        "home/csrc/conv.cu": '#include "tile.cuh"',
        "home/csrc/tile.cuh": "",
    }
    for name, text in (files | {"home/secret.env": "", "home/csrc/other.cu": "", "key": ""}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert {str(path.relative_to(workdir)) for path in bundle.needed_by(workdir / "home/kernel.py")} == set(
        files
    )

    (spec,) = parse_devices(["home/kernel.py,backward=home/ops/../tiles.py:backward"])
    there, packed = bundle.unpacked(spec, Path()), bundle.pack([spec])
    assert {there.target, there.options["backward"].removesuffix(":backward")} <= set(packed)
    os.truncate("home/tuned table.json", 2**29)
    with pytest.raises(BadInput, match=r"put tuned table\.json on them"):
        bundle.pack([spec])
