import subprocess
import sys
import tempfile
from pathlib import Path

from tests.simulated_cuda import build

with tempfile.TemporaryDirectory() as folder:
    sys.exit(subprocess.call(sys.argv[1:], env=build(Path(folder))))
