"""The actor around a lane. Its code is sent whole, so it may import nothing of sweep's before it unpacks."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class LaneActor:
    def __init__(self) -> None:
        self._relay: Any = None

    def start(self, bundle: Mapping[str, tuple[int, bytes]], setup: bytes, folder: str, here: bool) -> None:
        root = Path(tempfile.mkdtemp(prefix="sweep-"))
        for name, (mode, data) in bundle.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)
            (root / name).chmod(mode)
        # The node may have another sweep, and may even have imported it.
        for name in [name for name in sys.modules if name.partition(".")[0] == "sweep"]:
            del sys.modules[name]
        sys.path.insert(0, os.fspath(root / "code"))
        from sweep.runner.cluster.relay import Relay

        self._relay = Relay(root, setup, folder, here)

    def ask(self, order: bytes) -> Any:
        return self._relay.ask(order)

    def close(self) -> None:
        if self._relay:
            self._relay.close()
