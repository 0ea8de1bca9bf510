"""FlagGems under Triton's interpreter, with no GPU. It needs `pip install flag_gems "numpy<2.4"`.

With NumPy 2.4 the interpreter cannot take a number as a loop's bound, so give it an environment of its own:

sweep run -d examples/libraries/on_flaggems.py,python=ENVIRONMENT --sample 100 --supported
"""

import importlib.util
import os
import sys
import types

os.environ["TRITON_INTERPRET"] = "1"

import triton

# Its package asks for a GPU as it is imported, so only the one module is loaded, with one tuning.
_BLOCKS = ("BLOCK_NI_HO_WO", "BLOCK_CO", "BLOCK_CI"), ("BLOCK_CI_HK_WK", "BLOCK_CO", "BLOCK_NO")
_folder = importlib.util.find_spec("flag_gems").submodule_search_locations[0]
for _name, _path in (("flag_gems", _folder), ("flag_gems.ops", f"{_folder}/ops")):
    sys.modules[_name] = types.ModuleType(_name)
    sys.modules[_name].__path__ = [_path]
sys.modules["flag_gems.utils"] = types.SimpleNamespace(libentry=lambda: lambda kernel: kernel)
sys.modules["flag_gems"].runtime = types.SimpleNamespace(
    get_tuned_config=lambda name: [triton.Config(dict.fromkeys(_BLOCKS["weight" in name], 32))]
)
conv2d = importlib.import_module("flag_gems.ops.conv2d").conv2d


def supports(case):
    return case.dtype == "float32" and case.batch > 0 and case.elements < 2000 and max(case.kernel) < 4
