"""The whole `sweep run` command against a loop, on `dense` and on twelve layers of ResNet-50.

    python benchmarks/speed.py [--fill FILL] [CONFIG@DEVICE ...]

On the CPU the loop checks its results. On XLA it checks nothing, as compiling is all of its time. sweep runs
each case on whole numbers and on real values, unless --fill names one, and the loop runs it once.

A shared machine's speed drifts, so the loop is timed before and after each run: on the odd stretches of the
plan, then on the even ones. On the CPU that makes all of the plan. On XLA the loop takes 12 neighbouring
cases from each of 48 stretches. It is timed there with operands that are made on the device and with
operands that are copied to it, and the faster of the two counts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = [sys.executable, "-m", "sweep"]
LOOP = [sys.executable, Path(__file__).with_name("plain_loop.py")]
CONFIGS = {"dense": "dense", "layers": str(Path(__file__).with_name("resnet50.txt"))}
STRETCHES = 48
XLA_NEIGHBOURS = 12


def output_of(*command, given=None):
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def time_the_loop(library, lines, turn):
    """Seconds for a case, on every other stretch."""
    length = -(-len(lines) // STRETCHES)
    taken = XLA_NEIGHBOURS if library == "xla" else length
    starts = range(turn * length, len(lines), 2 * length)
    some = [line for start in starts for line in lines[start : start + taken]]
    ways = ("made", "copied") if library == "xla" else ("checked",)
    return min(float(output_of(*LOOP, library, way, given="\n".join(some))) for way in ways)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "runs", nargs="*", default=["dense@cpu", "layers@cpu", "dense@xla,compile=fast", "dense@xla"]
    )
    parser.add_argument("--fill")
    given = parser.parse_args()
    for run in given.runs:
        name, _, device = run.partition("@")
        config, library = CONFIGS[name], device.partition(",")[0]
        lines = output_of(*SWEEP, "plan", config, "--set", "fill=integers", "--list").splitlines()
        before = time_the_loop(library, lines, 0)
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            fill = ["--set", f"fill={given.fill}"] if given.fill else []
            output_of(*SWEEP, "run", config, *fill, "-d", device, "--out", out)
            seconds = time.perf_counter() - began
        after = time_the_loop(library, lines, 1)
        loop, ours = (before + after) / 2, seconds / len(lines)
        print(
            f"{run}: the loop takes {1e3 * loop:.2f} ms a case ({1e3 * before:.2f}, {1e3 * after:.2f}), "
            f"sweep {1e3 * ours:.2f} ms ({seconds:.0f} s): {loop / ours:.2f} times as fast",
            flush=True,
        )


if __name__ == "__main__":
    main()
