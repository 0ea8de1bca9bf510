"""A simulated CUDA driver. It tests sweep's plumbing, and says nothing of cuDNN or of a GPU's arithmetic.

    python -m tests.simulated_cuda sweep run quick -d cuda

PyTorch's own start-up, caching allocator, choice of back end, autograd thread and error handling run on it.
"""

import os
import subprocess
import sysconfig
from pathlib import Path

# It is set under the simulation. Its value names the faults to plant, which kernels.py lists.
SWITCH = "SIMULATED_CUDA"
_HERE = Path(__file__).parent


def is_simulated():
    return SWITCH in os.environ


def build(folder):
    """Compiles the driver into the folder, and returns the environment in which commands use it."""
    headers = Path(sysconfig.get_path("purelib"), "triton/backends/nvidia/include")
    driver = folder / "libcuda.so.1"
    options = ["-shared", "-fPIC", f"-I{headers}", f"-Wl,-soname,{driver.name}", "-o", driver]
    subprocess.run(["gcc", _HERE / "driver.c", *options], check=True)
    # torch loads the entry points of this group at the end of its import.
    (package := folder / "simulated_cuda-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: simulated_cuda\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[torch.backends]\nsimulated = {__name__}.kernels:install\n")
    path = os.pathsep.join([str(_HERE.parent.parent), str(folder)])
    return {SWITCH: "", **os.environ, "LD_PRELOAD": str(driver), "PYTHONPATH": path}
