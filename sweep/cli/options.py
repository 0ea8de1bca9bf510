"""The arguments and options that several commands take."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Config = Annotated[
    str | None,
    Argument(
        metavar="[CONFIG]",
        help="A TOML file, a file of case lines, a file that `sweep import` takes, a folder of captured "
        "tensors, or a shipped config: quick (the default), nightly, deployed, dense, depthwise, layers, "
        "calibration, huge.",
    ),
]
Devices = Annotated[
    list[str] | None,
    Option(
        "--device",
        "-d",
        metavar="DEVICE",
        help="Devices and their options, as in cpu,onednn=off,xla or my_kernel.py. "
        "Default: those of cpu, cuda and xla that are present.",
    ),
]
Baseline = Annotated[
    str | None,
    Option(metavar="DEVICE", help="The device that the others are also compared with. Default: the first."),
]
Sample = Annotated[
    int | None, Option(metavar="N", help="Take N cases that cover the pairs of values, then the triples.")
]
Supported = Annotated[
    bool | None, Option("--supported", help="Fill the sample with cases that all the devices support.")
]
SampleSeed = Annotated[int | None, Option(metavar="N", help="Take another sample. Default: 0.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Replace a key in every case, as in dtype=float16,bfloat16."),
]
Where = Annotated[
    list[str] | None, Option(metavar="EXPR", help='Keep the cases for which this holds, as in "stride > 1".')
]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The time limit for one case. Default: 30 s, and more for a large case."),
]
Atol = Annotated[
    float | None, Option(metavar="X", help="Judge by this absolute tolerance instead of the rounding bounds.")
]
Rtol = Annotated[
    float | None, Option(metavar="X", help="Judge by this relative tolerance instead of the rounding bounds.")
]
Strict = Annotated[bool | None, Option("--strict/--no-strict", help="Fail on `imprecise` in every dtype.")]
Repeat = Annotated[
    int | None, Option(metavar="N", help="Run each case N times; the worst verdict stands. Default: 1.")
]
Jobs = Annotated[
    int | None,
    Option(
        "--jobs", "-j", metavar="N", help="How many cases are checked at once. Default: one for each core."
    ),
]
Also = Annotated[
    list[str] | None, Option(metavar="FILE", help="Add these case lines after any sampling and filtering.")
]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Take part I of N, counted from 1; `sweep merge` joins the parts.")
]
Results = Annotated[
    Path,
    Argument(metavar="RUN", help="The folder of a run, finished or not, or a parquet or CSV file of rows."),
]


class Formats(Enum):
    table = "table"
    csv = "csv"
    json = "json"


Format = Annotated[Formats, Option(help="A table for people, or rows for programs.")]
Markdown = Annotated[
    Path | None, Option(metavar="FILE", help="Write Markdown that fits a GitHub job summary.")
]
Deconv = Annotated[bool | None, Option("--deconv", help="Read bare benchdnn descriptors as transposed ops.")]
Dim = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]N", help="The size of an ONNX model's dynamic dimension, or of all but the batch."
    ),
]
Input = Annotated[
    str | None,
    Option(
        metavar="FILE.npz", help="Inputs for an ONNX model, by name, on which it is run to learn its shapes."
    ),
]
Around = Annotated[
    bool | None, Option("--around", help="Add each case's neighbours: one key a step up or down.")
]
MaxElements = Annotated[
    int | None, Option(metavar="N", help="Cut batch and size until input and output have at most N elements.")
]
NoCsv = Annotated[bool | None, Option("--no-csv", help="Write only results.parquet, without results.csv.")]
Out = Annotated[
    str | None, Option(metavar="DIR", help="Where the results go. Default: a new folder under results/.")
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto, or local for a new one."),
]
Known = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Rules for failures that do not fail the run, beside the config's own."),
]
