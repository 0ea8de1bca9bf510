"""FlagGems' conv2d pads both axes alike for padding="same", so an oblong kernel gives the wrong shape.

It runs under Triton's interpreter, and needs flag_gems and a NumPy before 2.4.
"""

import importlib.util
import os
import sys
import types

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton

# The package asks for a GPU as it is imported, so only its module of conv2d is loaded, with one tuning.
BLOCKS = ("BLOCK_NI_HO_WO", "BLOCK_CO", "BLOCK_CI"), ("BLOCK_CI_HK_WK", "BLOCK_CO", "BLOCK_NO")
folder = importlib.util.find_spec("flag_gems").submodule_search_locations[0]
for name, path in (("flag_gems", folder), ("flag_gems.ops", f"{folder}/ops")):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [path]
sys.modules["flag_gems.utils"] = types.SimpleNamespace(libentry=lambda: lambda kernel: kernel)
sys.modules["flag_gems"].runtime = types.SimpleNamespace(
    get_tuned_config=lambda name: [triton.Config(dict.fromkeys(BLOCKS["weight" in name], 32))]
)
conv2d = importlib.import_module("flag_gems.ops.conv2d").conv2d


def result(conv2d):
    return list(conv2d(torch.ones(1, 1, 4, 4), torch.ones(1, 1, 1, 3), padding="same").shape)


expected, actual = result(torch.nn.functional.conv2d), result(conv2d)
print("expected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
