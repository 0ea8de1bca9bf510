"""Measure the commands that read runs, on a run that is repeated until it has ROWS rows. Linux only.

    python benchmarks/large_run.py RUN ROWS OUT

Each copy of RUN's cases gets another seed, and the cases are dealt to two shards. The page is then opened in
headless Chromium, and timed until its charts are drawn.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from playwright.sync_api import sync_playwright

from sweep.model.shard import Shard
from sweep.store.export import regroup
from sweep.store.schema import SCHEMA


def copy_of(table, number, cases, total):
    lines = pc.replace_substring_regex(table["case"], " seed=", f" seed={number}000")
    lines = pc.if_else(
        pc.equal(lines, table["case"]), pc.binary_join_element_wise(lines, f"seed={number}", " "), lines
    )
    columns = {
        "case": lines,
        "case_id": pa.array([hashlib.sha256(line.encode()).hexdigest()[:16] for line in lines.to_pylist()]),
        "case_number": pc.add(table["case_number"], number * cases),
        "case_count": pa.repeat(total, len(table)),
    }
    return pa.table({name: columns.get(name, table[name]) for name in SCHEMA.names})


def write_shards(run, rows, out):
    table = pyarrow.parquet.read_table(run / "results.parquet")
    manifest = json.loads((run / "manifest.json").read_text())
    copies, cases = -(-rows // len(table)), manifest["plan"]["cases"]
    total = manifest["plan"]["cases"] = cases * copies
    manifest["plan"]["tensors"] *= copies
    del manifest["ledger"]
    for index in (1, 2):
        (folder := out / f"shard-{index}").mkdir(parents=True)
        dealt = np.zeros(total, bool)
        dealt[list(Shard(index, 2).numbers(total))] = True
        shard = {"index": index, "of": 2, "cases": int(dealt.sum())}
        (folder / "manifest.json").write_text(json.dumps(manifest | {"shard": shard}))
        with pyarrow.parquet.ParquetWriter(folder / "results.parquet", SCHEMA, compression="zstd") as writer:
            parts = (copy_of(table, number, cases, total) for number in range(copies))
            for group in regroup(part.filter(dealt[part["case_number"].to_numpy()]) for part in parts):
                writer.write_table(group)
    print(f"{copies * len(table):,} rows")


def measure(*arguments):
    began = time.monotonic()
    command = subprocess.Popen([sys.executable, "-m", "sweep", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    figures = f"{time.monotonic() - began:5.1f} s  {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    print(f"{figures}  exit {os.waitstatus_to_exitcode(status)}  sweep {' '.join(arguments)}", flush=True)


def seconds_to_open(page):
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        tab.goto(page.absolute().as_uri())
        return int(tab.wait_for_selector("body[data-ready-after]").get_attribute("data-ready-after")) / 1000


def main():
    run, rows, out = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    # In a process of its own, as a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_shards, run, rows, out).result()
    os.chdir(out)
    measure("merge", "shard-1", "shard-2", "--out", "all", "--no-csv")
    measure("show", "all")
    measure("show", "all", "--where", "failed and stride > 1", "--sort", "-error_ratio")
    measure("show", "all", "--group-by", "device,dtype")
    measure("show", "all", "--where", "error_ratio > 0.05", "--sort", "case")
    measure("show", "all", "--sort", "message,-case")
    measure("show", "all", "--group-by", "case", "--sort", "-worst_ratio")
    measure("show", "all", "--sort", "-error_ratio", "--format", "csv")
    measure("diff", "all", "all")
    measure("diff", "shard-1", "all")
    measure("report", "all", "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    for path in sorted(Path().glob("r.*")):
        print(f"{path}: {path.stat().st_size / 1e6:.2f} MB")
    print("the page opens in", ", ".join(f"{seconds_to_open(Path('r.html')):.2f} s" for _ in range(3)))


if __name__ == "__main__":
    main()
