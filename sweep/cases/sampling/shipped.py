"""The sample of `quick`, drawn in advance, since drawing it takes a quarter of a short run's time.

After an edit of that config, `python -m sweep.cases.sampling.shipped` draws it again.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence

from sweep.cases.config import DEFAULT_CONFIG, parse_config, read_source, shipped_folder
from sweep.cases.grid import Grid
from sweep.cases.overrides import grids_of
from sweep.cases.sampling.sample import Sample, take_sample
from sweep.model.line import parse_line

PATH = shipped_folder() / "quick.sample.json"


def _key(text: str, size: int, seed: int) -> str:
    return hashlib.sha256(f"{size} {seed} {text}".encode(errors="replace")).hexdigest()


def shipped_sample(text: str, size: int, seed: int, grids: Sequence[Grid]) -> Sample | None:
    """None unless it is of this very config, size and seed."""
    stored = json.loads(PATH.read_bytes())
    if stored["key"] != _key(text, size, seed):
        return None
    cases = list(map(parse_line, stored["cases"]))
    return Sample(cases, Counter(stored["outcomes"]), stored["whole"], 0, set(grids), stored["coverage"])


def drawn_afresh() -> str:
    config = parse_config(read_source(DEFAULT_CONFIG))
    tables, size = [(table, list(grids_of(table, {}))) for table in config.grids], config.options["sample"]
    sample = take_sample(config.cases, tables, [], size, 0)
    assert sample.grids == {grid for _, grids in tables for grid in grids}
    facts = {name: getattr(sample, name) for name in ("outcomes", "whole", "coverage")}
    stored = {"key": _key(config.source.text, size, 0), **facts, "cases": list(map(str, sample.cases))}
    return json.dumps(stored, indent=0) + "\n"


if __name__ == "__main__":
    PATH.write_text(drawn_afresh())
