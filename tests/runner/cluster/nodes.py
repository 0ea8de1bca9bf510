"""A real Ray cluster on the loopback address, made by Ray's own test tool in a process apart."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from sweep.runner.cluster.connection import private_head_environment
from tests.support import environment

_KEEPER = """
import json, sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for line in sys.stdin:
    node = cluster.add_node(num_cpus=1, object_store_memory=80_000_000, **json.loads(line))
    print("added", cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
"""
# A head that notices within seconds that a node has gone.
_HEAD = {"include_dashboard": False, "_system_config": {"health_check_period_ms": 1000}}
# Without these, a node that declares a TPU asks a cloud's metadata server about it.
_NO_TPU_LOOKUP = {
    "TPU_ACCELERATOR_TYPE": "v4-8",
    "TPU_NAME": "none",
    "TPU_WORKER_ID": "0",
    "TPU_TOPOLOGY": "2x2x1",
}


class Cluster(contextlib.ExitStack):
    def __enter__(self):
        # Not pytest's folder, whose path is too long for Ray's sockets.
        home = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.environment = environment(**private_head_environment(Path(home)), RAY_TMPDIR=home)
        self.address = None
        self._keeper = psutil.Popen(
            [sys.executable, "-c", _KEEPER],
            env=self.environment | _NO_TPU_LOOKUP | {"PYTHONPATH": ""},
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.callback(self._keeper.communicate)
        self.callback(kill, self._keeper)
        return self

    def add(self, name, gpus=0, **resources):
        """The first node is the head. A node's processes have its name in NODE."""
        options = {"num_gpus": gpus, "resources": resources, "env_vars": {"NODE": name}}
        print(json.dumps(options | ({} if self.address else _HEAD)), file=self._keeper.stdin, flush=True)
        _, self.address, raylet = next(
            line for line in self._keeper.stdout if line.startswith("added")
        ).split()
        return psutil.Process(int(raylet))


def kill(node):
    """As when its machine is switched off: no process gets to see another one end."""
    processes = [node, *node.children(recursive=True)]
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                act(process)
