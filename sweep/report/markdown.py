"""A run or a diff as Markdown that fits a GitHub job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sweep.model.layers import some_layers
from sweep.model.text import code, counted, fenced, one_line, shorten
from sweep.report.agreement import HEADING, agreement_rows, legend_of
from sweep.report.commands import WIDTH
from sweep.report.diff import DiffSummary
from sweep.report.overview import Overview
from sweep.report.summary import NARROWED, VerdictLine
from sweep.store.agreement import Agreements
from sweep.store.findings import NO_RULE

# GitHub drops a step's summary that is over 1 MiB.
_MOST_BYTES = 1_000_000
_CUT_SHORT = "The rest is left out, to keep this within a job summary's size; `sweep show` has every row."
_LONGEST_TEXT = 1000
_MORE_EXAMPLES = 4
_MOST_ROWS = 1000

Block = Sequence[str]


def run_markdown(overview: Overview) -> str:
    return _within_limit(_run_blocks(overview))


def diff_markdown(summary: DiffSummary) -> str:
    blocks = [*_verdict("sweep diff", summary.verdict()), bullets(summary.heading())]
    blocks += [table(summary.count_rows()), bullets(summary.remarks()), *_agreement(summary.agreements)]
    for heading, lines in summary.details(_MORE_EXAMPLES).items():
        blocks.append(
            [f"### {heading.removesuffix(':')}", "", *fenced("\n".join(line[2:] for line in lines))]
        )
    return _within_limit(blocks)


def _run_blocks(overview: Overview) -> Iterator[Block]:
    summary = overview.summary
    yield from [] if overview.night_verdict else _verdict("sweep", summary.verdict())
    yield [code(summary.title)]
    if network := summary.on_real_tensors:
        if outputs := network.output_rows():
            yield [f"### Outputs, against {network.network.reference}", "", *table(outputs)]
        yield bullets(network.cures())
        if layers := network.layer_rows(_MOST_ROWS):
            yield _folded("Relative error of each layer against float64", layers)
    yield table(summary.status_rows())
    yield ["The columns from `exact` on count tensors."]
    yield bullets(summary.remarks())
    yield from _agreement(summary.agreements)
    for heading, lines in {
        NARROWED: summary.narrowed(),
        "Skipped:": summary.skipped(),
        **summary.known(),
    }.items():
        yield [f"### {heading.removesuffix(':')}", "", *bullets(lines)] if lines else []
    for number, finding in enumerate(overview.findings, 1):
        facts = {
            "Tensors": ", ".join(finding["tensors"]) + " of " + ", ".join(finding["ops"]),
            **({"Layers": some_layers(finding["layers"])} if finding["layers"] else {}),
            "Rule": finding["rule"] or NO_RULE,
            "Symptom": finding["symptom"],
            "Script": finding["repro"],
        }
        yield [
            f"### Finding {number}: {_cell(finding['status'])} in {counted(finding['count'], 'case')} "
            f"on {_cell(finding['device'])}",
            "",
            *(f"- {name}: {code(shorten(text, _LONGEST_TEXT))}" for name, text in facts.items()),
            "",
            *fenced(finding["command"], "sh"),
        ]
    yield bullets(filter(None, [overview.unexplained]))
    yield ["### Failures", "", "The shortest case of each kind."] if overview.failures else []
    for one in overview.failures:
        what = f"{_cell(one.device)}: {_cell(f'{one.tensor} of {one.op}')} is {_cell(one.status)}"
        comment = f"# {shorten(one_line(one.message), 2 * WIDTH)}"
        yield [f"{what} in {counted(one.cases, 'case')}", "", *fenced(f"{one.command}\n{comment}", "sh")]
    if overview.devices:
        yield ["### Devices", "", *table([("device", "hardware", "versions"), *overview.devices])]
    if overview.kernels:
        yield ["### Kernels that ran", "", *_folded("Each kernel", overview.kernels)]


def _agreement(found: Agreements) -> Iterator[Block]:
    if found := {pair: kinds for pair, kinds in found.items() if kinds}:
        yield [f"### {HEADING}", "", *table(agreement_rows(found, most_kinds=0))]
        yield legend_of(found)
        yield _folded("By op, tensor and dtype", agreement_rows(found))


def _folded(title: str, rows: Sequence[Sequence[str]]) -> Block:
    return [f"<details><summary>{title}</summary>", "", *table(rows[:_MOST_ROWS]), "", "</details>"]


def _verdict(command: str, lines: Sequence[VerdictLine]) -> list[Block]:
    words = dict.fromkeys(line.word for line in lines)
    reasons = [str(line) if len(words) > 1 else line.reason for line in lines]
    return [[f"## {command}: {' and '.join(words)}"], bullets(reasons)]


def bullets(lines: Iterable[str]) -> Block:
    return [f"- {_cell(line, in_table=False)}" for line in lines]


def table(rows: Sequence[Sequence[str]]) -> Block:
    numeric = [
        all(re.fullmatch("[0-9,]+", cell) for cell in column[1:]) for column in zip(*rows, strict=True)
    ]
    header, *body = ([_cell(cell, in_table=True) for cell in row] for row in rows)
    rule = ["---:" if right else "---" for right in numeric]
    return [f"| {' | '.join(row)} |" for row in (header, rule, *body)]


def _cell(text: str, in_table: bool = False) -> str:
    """As it is where nothing in it can be markup, a link, a mention or an emoji; else as code."""
    text = shorten(one_line(text), _LONGEST_TEXT)
    if (
        re.fullmatch(
            r"(?![0-9]+[.)] )[^\W_]([^\W_]|[ ,;=()']|[.:](?= |$)|(?<=[^\W_])[-_./](?=[^\W_]))*", text
        )
        and "www." not in text.lower()
    ):
        return text
    return code(text).replace("|", "\\|") if in_table else code(text)


def _within_limit(blocks: Iterable[Block]) -> str:
    kept: list[str] = []
    size = 0
    for text in ("\n".join(block) for block in blocks if block):
        size += len(text.encode(errors="backslashreplace")) + 2
        if size > _MOST_BYTES:
            return "\n\n".join([*kept, _CUT_SHORT]) + "\n"
        kept.append(text)
    return "\n\n".join(kept) + "\n"
