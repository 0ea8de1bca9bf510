"""`sweep hunt` against `nightly` with fresh seeds, for the same time on each device. Linux only.

    python benchmarks/hunt.py OUT [--minutes 10] [DEVICE ...]

All run side by side with one lane each, so they share the machine alike. A kernel is an implementation that
the device named, for one tensor, op and dtype. A known bug is an entry of the ledger whose rule was met. New
bugs have to be told apart by reading the findings, so their failing cases are only counted.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import pandas as pd

import sweep

SWEEP = [sys.executable, "-m", "sweep"]
LEDGER = tomllib.loads((Path(__file__).parent.parent / "configs/known/upstream.toml").read_text())
BUG_OF = {reason: bug["name"] for bug in LEDGER["bug"] for reason in bug.get("reasons", [])}


def start(folder, *arguments):
    with folder.with_suffix(".log").open("w") as log:
        return subprocess.Popen([*SWEEP, *arguments, "-j", "1", "--out", folder], stdout=log, stderr=log)


def hunt(out, minutes, device):
    start(folder := out / f"hunt-{device}", "hunt", "-d", device, "--minutes", str(minutes)).wait()
    return [folder]


def nightly(out, minutes, device):
    deadline, folders = time.monotonic() + 60 * minutes, []
    for seed in count(int.from_bytes(os.urandom(2), "big")):
        folders.append(out / f"nightly-{device}-{seed}")
        run = start(folders[-1], "run", "nightly", "-d", f"{device},profile=on", "--sample-seed", str(seed))
        try:
            run.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            run.send_signal(signal.SIGTERM)
            run.wait()
            break
    return [folder for folder in folders if (folder / "results.parquet").exists()]


def figures(folders):
    rows = pd.concat(map(sweep.load, folders))
    manifests = [json.loads((folder / "manifest.json").read_text())["known"] for folder in folders]
    met = {
        known["rules"][one["rule"]]["reason"] for known in manifests for one in known["met"] if one["known"]
    }
    named = rows[rows.kernel.notna() & (rows.status != "unsupported")]
    return (
        f"{rows.case.nunique():,} cases, {named.kernel.nunique()} implementations, "
        f"{len(named.groupby(['kernel', 'tensor', 'op', 'dtype']))} kernels, "
        f"{len({BUG_OF.get(reason, reason) for reason in met})} known bugs, "
        f"{rows[rows.failed].case.nunique()} other failing cases"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("devices", nargs="*", default=["cpu", "openvino", "onnxruntime"])
    parser.add_argument("--minutes", type=float, default=10)
    given = parser.parse_args()
    given.out.mkdir(parents=True)
    warnings.simplefilter("ignore")  # a run that the time has cut short is incomplete
    tasks = [
        partial(way, given.out, given.minutes, device) for device in given.devices for way in (hunt, nightly)
    ]
    with ThreadPoolExecutor(len(tasks)) as pool:
        for task, folders in zip(tasks, pool.map(lambda task: task(), tasks), strict=True):
            print(f"{task.args[-1]}, {task.func.__name__}: {figures(folders)}", flush=True)


if __name__ == "__main__":
    main()
