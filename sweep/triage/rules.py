"""Finding a short condition that holds for the failing cases and not for the passing ones."""

import heapq
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.keys import DEFAULTS, KEYS
from sweep.store.findings import RuleFit
from sweep.triage.atoms import Atom, atoms_for
from sweep.triage.columns import FRAME_COLUMNS, Columns, frame_of

_MOST_ATOMS = 7
_BEAM = 24
# A passing case inside a rule counts double against it. Otherwise one wide rule would do for two bugs.
_PRICE_OF_A_PASS = 2
# For a wide rule, all the passing cases together weigh as much as this share of the failing ones.
_PRICE_OF_ALL_PASSES = 0.3
# An atom must be worth this many cases, and this share of the failures. Even a bug's own cases pass now and
# then, as when a flipped kernel meets only padding, and a rule that chased those would be long and narrow.
_PRICE_OF_AN_ATOM = 0.7, 0.012
# A rule fits when it is right about this share of what it covers.
FITS = 0.75


@dataclass(frozen=True)
class Rule:
    """Atoms that all hold."""

    atoms: tuple[Atom, ...]

    def __str__(self) -> str:
        return " and ".join(atom.text for atom in self.atoms) or "true"


def fit_of(covered: Array, failing: Array) -> RuleFit:
    marks = (failing, failing & covered, ~failing, ~failing & covered)
    return RuleFit(*(int(np.count_nonzero(mark)) for mark in marks))


def can_tell(cases: pd.DataFrame, anchor: Case) -> Array:
    """An empty batch, ones and zeros hide most bugs, so their passes say nothing about the anchor's."""
    is_plain_data = cases["fill"].isin(["ones", "zeros"]) & (cases["fill"] != anchor.fill)
    blind = (cases["batch"] == 0) & (anchor.batch > 0) | is_plain_data
    return ~blind.to_numpy(bool)


def learn_rule(cases: pd.DataFrame, anchor: Case, wide: bool = False) -> Rule:
    """The best rule that holds for `anchor`, by a beam search. `cases` has the keys and `failing`.

    A `wide` rule is for one bug that shows on only some of its cases. It takes in nearly all failures.
    """
    cases = cases[cases["failing"] | can_tell(cases, anchor)]
    failing = _bits(cases["failing"].to_numpy(bool))
    columns = Columns(pd.concat([cases[FRAME_COLUMNS], frame_of([anchor])]))
    everything = (1 << len(cases)) - 1
    # Of the atoms that hold for the very same cases, keep only the plainest.
    by_bits: dict[int, Atom] = {}
    # A later key that no case states would only repeat what the others say.
    keys = [
        key for key in KEYS.values() if not key.feature or cases["case"].str.contains(f" {key.name}=").any()
    ]
    for atom, holds in sorted(atoms_for(anchor.rank, columns, keys), key=lambda one: one[0].cost):
        if holds[-1] and (bits := _bits(holds[:-1])) != everything:
            by_bits.setdefault(bits, atom)
    price = _PRICE_OF_AN_ATOM[0] + _PRICE_OF_AN_ATOM[1] * failing.bit_count()

    passes = max(len(cases) - failing.bit_count(), 1)
    price_of_a_pass = (
        min(_PRICE_OF_ALL_PASSES * failing.bit_count() / passes, 1) if wide else _PRICE_OF_A_PASS
    )

    def score(covered: int, cost: float) -> float:
        hits = (covered & failing).bit_count()
        return hits - price_of_a_pass * (covered.bit_count() - hits) - price * cost

    def promise(covered: int, cost: float) -> float:
        """A further atom can remove passes but not regain failures, so failures count for more here."""
        return score(covered, cost) + 5 * (covered & failing).bit_count()

    best: tuple[float, tuple[int, ...]] = (score(everything, 0), ())
    beam: list[tuple[int, float, tuple[int, ...]]] = [(everything, 0, ())]
    for _ in range(_MOST_ATOMS):
        longer: dict[int, tuple[int, float, tuple[int, ...]]] = {}
        for covered, cost, chosen in beam:
            for bits, atom in by_bits.items():
                narrower, total = covered & bits, cost + atom.cost
                if narrower == covered or (narrower & failing).bit_count() - price * total <= best[0]:
                    continue
                if narrower not in longer or total < longer[narrower][1]:
                    longer[narrower] = narrower, total, (*chosen, bits)
        by_score = heapq.nlargest(_BEAM // 2, longer.values(), key=lambda item: score(*item[:2]))
        by_promise = heapq.nlargest(_BEAM // 2, longer.values(), key=lambda item: promise(*item[:2]))
        beam = list(dict.fromkeys([*by_score, *by_promise]))
        if beam and score(*beam[0][:2]) > best[0]:
            best = score(*beam[0][:2]), beam[0][2]

    def value(chosen: tuple[int, ...]) -> float:
        covered = everything
        for bits in chosen:
            covered &= bits
        return score(covered, sum(by_bits[bits].cost for bits in chosen))

    # Atoms taken early may have become needless, or second best.
    chosen = best[1]
    while chosen:
        rests = [chosen[:n] + chosen[n + 1 :] for n in range(len(chosen))]
        better = max([*rests, *((*rest, bits) for rest in rests for bits in by_bits)], key=value)
        if value(better) <= value(chosen) + 1e-9:
            break
        chosen = better
    return Rule(tuple(sorted((by_bits[bits] for bits in chosen), key=_reading_order)))


def learn_with_probes(run: pd.DataFrame, probes: pd.DataFrame, anchor: Case, wide: bool = False) -> Rule:
    """Probes that meet other bugs can outvote a small run, whose own failures the rule is there to tell."""
    rule = learn_rule(pd.concat([run, probes]), anchor, wide)
    if wide or len(run) >= len(probes):
        return rule
    covered = run["failing"][Columns(run)[str(rule)] & can_tell(run, anchor)]
    if covered.sum() >= FITS * len(covered):
        return rule
    return learn_rule(pd.concat([run] * (len(probes) // len(run)) + [probes]), anchor)


def _bits(marks: Array) -> int:
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


def _reading_order(atom: Atom) -> tuple[int, str]:
    """The order is that of a case line."""
    keys = [*DEFAULTS, "output_size", "padding_mode"]
    words = (re.sub("_[dhw]$", "", word) for word in re.findall("[a-z_]+", atom.text))
    return next((keys.index(word) for word in words if word in keys), 0), atom.text
