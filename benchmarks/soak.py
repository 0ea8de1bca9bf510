"""Kill a run's processes at random, resume it, and hold its rows against an unbroken run's. Linux only.

    python benchmarks/soak.py OUT [-- ARGUMENTS OF sweep run]

The parent is killed at even steps of the run's progress, by SIGKILL and SIGTERM in turn. In between SIGKILL
goes to a worker, or now and then to a lane or to the template that workers are forked from. Exits with 1
unless the two results.csv are the same to the byte.
"""

import argparse
import contextlib
import filecmp
import json
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from sweep.store.journal import Journal

# By the depth below the parent. The deaths of the first two cost an import of the framework.
VICTIMS = {"lane": 1, "template": 2, "worker": 3}
WEIGHTS = (1, 1, 18)


def start(arguments, out):
    command = [sys.executable, "-m", "sweep", "run", *arguments, "-d", "cpu", "--out", out, "--resume"]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def cases_done(out):
    with contextlib.suppress(sqlite3.Error), contextlib.closing(Journal(out / "progress.sqlite")) as journal:
        return journal.progress()[0]
    return 0


def kill_one(parent, rng):
    (kind,), processes = rng.choices(list(VICTIMS), WEIGHTS), [parent]
    with contextlib.suppress(psutil.Error, IndexError):
        for _ in range(VICTIMS[kind]):
            processes = [child for one in processes for child in one.children() if child.name() != "sh"]
        rng.choice(processes).kill()
        return [kind]
    return []


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parent-kills", type=int, default=5)
    parser.add_argument("--every", type=float, default=1, help="the mean seconds between other kills")
    parser.add_argument("out", type=Path)
    parser.add_argument("arguments", nargs="*", default=["dense", "--set", "fill=integers"])
    options = parser.parse_args()
    unbroken, broken = options.out / "unbroken", options.out / "broken"
    code = start(options.arguments, unbroken).wait()
    total = json.loads((unbroken / "manifest.json").read_text())["plan"]["cases"]

    rng, kills, began = random.Random(0), Counter(), time.monotonic()
    for life in range(options.parent_kills + 1):
        parent, due, before = start(options.arguments, broken), 0, cases_done(broken)
        while parent.poll() is None:
            done = cases_done(broken)
            if life < options.parent_kills and done > total * (life + 1) / (options.parent_kills + 2):
                parent.send_signal((signal.SIGKILL, signal.SIGTERM)[life % 2])
                kills["parent"] += 1
                parent.wait()
            elif done > before and time.monotonic() > due:
                # Only once it has got further, since a case that is killed again and again is rightly blamed.
                kills.update(kill_one(parent, rng))
                due, before = time.monotonic() + rng.uniform(0, 2 * options.every), done
            time.sleep(0.05)
    same = parent.returncode == code and filecmp.cmp(unbroken / "results.csv", broken / "results.csv", False)
    print(f"{total:,} cases in {time.monotonic() - began:.0f} s, exit {parent.returncode}")
    print("killed:", ", ".join(f"{kind} {count}" for kind, count in kills.most_common()))
    print("the rows are the same" if same else "THE ROWS DIFFER")
    sys.exit(not same)


if __name__ == "__main__":
    main()
