"""Time a `sweep` command and follow its memory. Linux only.

    python benchmarks/measure.py run depthwise -d cpu,xla --jobs 1

Memory is the proportional set size summed over the command and all its children. Reading it is costly, so
it is sampled as often as a twentieth of one core allows.
"""

import contextlib
import sys
import time

import psutil

_REST_FOR_A_SECOND_OF_SAMPLING = 19


def memory_of_tree(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def main() -> None:
    began, peak = time.monotonic(), 0
    command = psutil.Popen([sys.executable, "-m", "sweep", *sys.argv[1:]])
    while command.poll() is None:
        before = time.process_time()
        peak = max(peak, memory_of_tree(command))
        with contextlib.suppress(psutil.TimeoutExpired):
            command.wait(_REST_FOR_A_SECOND_OF_SAMPLING * (time.process_time() - before))
    print(f"exit {command.returncode}, {time.monotonic() - began:.0f} s, peak memory {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
