"""The whole `sweep run dense` command against a plain loop, on each device.

    python benchmarks/speed.py [DEVICE ...]

A shared machine's speed drifts, so the loop is timed before and after each run: on the odd stretches of the
plan, then on the even ones. On the CPU that makes all of the plan. On XLA the loop takes 12
neighbouring cases from each of 48 stretches. It is timed there with operands that are made on the device and
with operands that are copied to it, and the faster of the two counts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = [sys.executable, "-m", "sweep"]
LOOP = [sys.executable, Path(__file__).with_name("plain_loop.py")]
# The loop knows one kind of data.
DENSE = ["dense", "--set", "fill=integers"]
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
    ways = ("made", "copied") if library == "xla" else ("made",)
    return min(float(output_of(*LOOP, library, way, given="\n".join(some))) for way in ways)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("devices", nargs="*", default=["cpu", "xla,compile=fast", "xla"])
    devices = parser.parse_args().devices
    lines = output_of(*SWEEP, "plan", *DENSE, "--list").splitlines()
    for device in devices:
        library = device.partition(",")[0]
        before = time_the_loop(library, lines, 0)
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            output_of(*SWEEP, "run", *DENSE, "-d", device, "--out", out)
            seconds = time.perf_counter() - began
        after = time_the_loop(library, lines, 1)
        loop, ours = (before + after) / 2, seconds / len(lines)
        print(
            f"{device}: the loop takes {1e3 * loop:.2f} ms a case ({1e3 * before:.2f}, {1e3 * after:.2f}), "
            f"sweep {1e3 * ours:.2f} ms ({seconds:.0f} s): {loop / ours:.2f} times as fast",
            flush=True,
        )


if __name__ == "__main__":
    main()
