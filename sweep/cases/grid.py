"""A grid: every combination of its keys' alternatives, produced lazily."""

import graphlib
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from operator import itemgetter
from typing import Any

from sweep.cases.expression import GRID_NAMES, Expression, Keys
from sweep.cases.operations import Axes, check_alternatives
from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.keys import (
    AXIS_KEYS,
    DEFAULTS,
    FOLLOWERS,
    KEYS,
    ONE_AXIS_KEYS,
    RANKS,
    columns_of,
    read_value,
)
from sweep.model.kinds import Chain, Choice, Flag, axis_names
from sweep.model.line import DEPLOYMENT_KEYS, why_invalid

_ONE_WORD = re.compile(r"[\w.]*")
_ONE_CHAIN = re.compile(r"[\w+ ]*\+[\w+ ]*")
# Keys that decide the operands change slowest, so that neighbouring cases share theirs.
SLOWEST_FIRST = ("dtype", "fill", "seed", "batch", "in_channels", "out_channels", "groups", *DEFAULTS)
_REMEMBERED_CHOICES = 256
_SIZE_PROBES = 64

Chosen = tuple[Any, ...]


@dataclass(frozen=True)
class Alternatives:
    """Plain values and expressions, as written at `origin`."""

    key: str
    origin: str
    items: tuple[Any, ...]

    @classmethod
    def read(cls, key: str, written: object, origin: str) -> "Alternatives":
        with located(origin):
            if key not in GRID_NAMES:
                raise BadInput(
                    f"unknown key {quote(key)}; {suggest(key, [*GRID_NAMES, 'where', 'name', 'share'])}"
                )
            if written == []:
                raise BadInput("an empty list gives no case; list a value or remove the key")
        items = written if isinstance(written, list) else [written]
        return cls(key, origin, tuple(_read_item(key, item, origin) for item in items))

    @property
    def names(self) -> set[str]:
        """The keys that the expressions read."""
        return {name for item in self.items if isinstance(item, Expression) for name in item.names}

    @property
    def possible_words(self) -> set[str]:
        """The key's words that it names, alone or in an expression."""
        named = (item.words if isinstance(item, Expression) else [item] for item in self.items)
        return {
            word for some in named for word in some if self.key in KEYS and word in KEYS[self.key].kind.words
        }

    def values(self, keys: Keys) -> list[Any]:
        values = []
        for item in self.items:
            if not isinstance(item, Expression):
                values.append(item)
                continue
            result = item(keys)
            try:
                values += [
                    self._value(one, keys) for one in (result if isinstance(result, list) else [result])
                ]
                check_alternatives(len(values))
            except BadInput as error:
                raise item.error(str(error), keys) from None
        return values

    def _value(self, result: Any, keys: Keys) -> Any:
        if isinstance(result, Axes) and self.key not in AXIS_KEYS:
            if self.key not in ONE_AXIS_KEYS:
                raise BadInput(f"it gives {result}, not one number; name an axis, as in size_h")
            columns = axis_names(ONE_AXIS_KEYS[self.key], RANKS[keys["op"]])
            if len(columns) == len(result):
                result = result[columns.index(self.key)]
        if isinstance(result, float):
            raise BadInput(f"it gives {result}, not a whole number; divide with //")
        return read_value(self.key, result)


def _read_item(key: str, item: object, origin: str) -> Any:
    if isinstance(item, str):
        item = item.strip()
    try:
        return read_value(key, item)
    except BadInput as error:
        if not isinstance(item, str) or _is_misspelt_value(key, item):
            raise BadInput(f"{origin}: {error}") from None
    return Expression(item, origin, GRID_NAMES)


def _is_misspelt_value(key: str, text: str) -> bool:
    """One word is a try at a value, unless it is a key or could be a misspelt key among numbers."""
    if (
        key in KEYS
        and isinstance(KEYS[key].kind, Chain)
        and _ONE_CHAIN.fullmatch(text)
        and " if " not in text
    ):
        return True
    takes_words = key in KEYS and isinstance(KEYS[key].kind, Choice | Flag | Chain)
    lone_word = _ONE_WORD.fullmatch(text) is not None and text not in GRID_NAMES
    return lone_word and (takes_words or not text.isidentifier())


class GridStep:
    """One level of the enumeration: a key, which fills one column or one for each axis."""

    def __init__(
        self,
        alternatives: Alternatives,
        columns: tuple[str, ...],
        rank: int,
        conditions: Sequence[Expression] = (),
    ) -> None:
        """It offers only the choices that meet the `conditions`, which may read no later step's keys."""
        self.alternatives = alternatives
        self.columns = columns
        self.reads = [column for name in sorted(alternatives.names) for column in columns_of(name, rank)]
        self.reads += [
            c
            for one in conditions
            for name in sorted(one.names)
            for c in columns_of(name, rank)
            if c not in columns
        ]
        self._rank, self._conditions = rank, conditions
        self._remembered: dict[Chosen, tuple[list[Chosen], set[Chosen]]] = {}

    @property
    def is_constant(self) -> bool:
        return not self.reads and len(self.choices({})) == 1

    def choices(self, keys: Keys) -> list[Chosen]:
        return self._lookup(keys)[0]

    def chosen(self, keys: Keys) -> Chosen:
        return tuple(map(keys.__getitem__, self.columns))

    def allows(self, keys: Keys) -> bool:
        return self.chosen(keys) in self._lookup(keys)[1]

    def _lookup(self, keys: Keys) -> tuple[list[Chosen], set[Chosen]]:
        inputs = tuple(map(keys.get, self.reads))
        if inputs not in self._remembered:
            if len(self._remembered) >= _REMEMBERED_CHOICES:
                self._remembered.clear()
            choices = list(dict.fromkeys(map(self._spread, self.alternatives.values(keys))))
            for condition in self._conditions:
                choices = [
                    one
                    for one in choices
                    if condition.holds({**keys, **dict(zip(self.columns, one, strict=True))})
                ]
            self._remembered[inputs] = choices, set(choices)
        return self._remembered[inputs]

    def _spread(self, value: Any) -> Chosen:
        if not isinstance(value, tuple):
            return (value,) * len(self.columns)
        if len(value) != self._rank:
            raise BadInput(
                f"{self.alternatives.origin}: {'x'.join(map(str, value))} has {len(value)} axes and the op "
                f"has {self._rank}; give one number, or one for each axis"
            )
        by_column = dict(zip(columns_of(self.alternatives.key, self._rank), value, strict=True))
        return tuple(by_column[column] for column in self.columns)


class Grid:
    """The combinations for one op. They include invalid cases, which `why_invalid` tells."""

    def __init__(
        self, op: str, keys: Mapping[str, Alternatives], where: Expression | None, origin: str
    ) -> None:
        self.op = op
        self.where = where
        self.origin = origin
        self.names_a_fill = "fill" in keys
        named = {ONE_AXIS_KEYS.get(name, name) for key, one in keys.items() for name in (key, *one.names)}
        # A case makes a follower equal to its key by itself.
        names = [name for name in dict.fromkeys(SLOWEST_FIRST) if name in named or name not in FOLLOWERS]
        self._plain = [name for name in names if name not in AXIS_KEYS]
        self._columns = {name: columns_of(name, RANKS[op]) for name in names if name in AXIS_KEYS}
        self._plain_values = _tuple_getter(self._plain)
        self._axis_values = {name: _tuple_getter(columns) for name, columns in self._columns.items()}
        self.steps = _in_dependency_order(_steps(names, keys, RANKS[op], origin), origin)

    def __iter__(self) -> Iterator[Case | None]:
        """Every combination; None where a key is left without a value, as by an empty range."""
        return (None if keys is None else self.case(keys) for keys in walk(self.steps, {"op": self.op}))

    def __contains__(self, case: Case) -> bool:
        if case.op != self.op:
            return False
        flat = case.flat()
        written = flat
        if isinstance(case.padding, str):
            written = flat | dict.fromkeys(self._columns["padding"], case.padding)
        if not all(step.allows(written) for step in self.steps) or self.case(written) != case:
            return False
        return why_invalid(case) is None and (self.where is None or self.where.holds(flat))

    @property
    def asks_for_deployment(self) -> bool:
        """Whether its cases may be fused, quantized or sampled."""
        return any(
            (KEYS[one.key].feature and one.items != (DEFAULTS[one.key],))
            or any(map(KEYS[one.key].features_of, one.possible_words))
            for one in (step.alternatives for step in self.steps)
            if one.key in DEPLOYMENT_KEYS
        )

    def estimate_size(self) -> int:
        return estimate_size(self.steps, {"op": self.op})

    def case(self, keys: Keys) -> Case:
        values = dict(zip(self._plain, self._plain_values(keys), strict=False))
        for key, read in self._axis_values.items():
            values[key] = read(keys)
        if str in map(type, padding := values["padding"]):
            values["padding"] = word = next(pad for pad in padding if isinstance(pad, str))
            if len(set(padding)) > 1:
                raise BadInput(
                    f"{self.origin}: padding={word} covers every axis, and one axis has a padding of its "
                    "own; use numbers for all axes"
                )
        return Case(**values)


def _tuple_getter(names: Sequence[str]) -> Callable[[Keys], Chosen]:
    return itemgetter(*names) if len(names) > 1 else lambda keys: (keys[names[0]],)


def walk(steps: Sequence[GridStep], keys: dict[str, Any], depth: int = 0) -> Iterator[Keys | None]:
    """`keys` itself, set to each combination in turn; None where a step has no choice."""
    # Most steps have one choice; passing them in a loop keeps the stack of generators short.
    while depth < len(steps):
        step = steps[depth]
        choices = step.choices(keys)
        depth += 1
        if len(choices) == 1:
            keys.update(zip(step.columns, choices[0], strict=True))
            continue
        if not choices:
            yield None
        for choice in choices:
            keys.update(zip(step.columns, choice, strict=True))
            yield from walk(steps, keys, depth)
        return
    yield keys


def draw(
    steps: Sequence[GridStep], keys: dict[str, Any], rng: StableRandom, keep: Container[GridStep] = ()
) -> int:
    """Set `keys` at random, but for the steps to `keep` where their values are still allowed.

    Returns the inverse of the chance that the combination had, or 0 where a step has no choice.
    """
    odds = 1
    for step in steps:
        if step in keep and step.allows(keys):
            continue
        if not (choices := step.choices(keys)):
            return 0
        odds *= len(choices)
        keys.update(zip(step.columns, rng.pick(choices), strict=True))
    return odds


def estimate_size(steps: Sequence[GridStep], keys: Keys) -> int:
    """The mean odds of random draws (Knuth's estimate): exact unless ranges depend on other keys."""
    if not any(step.reads for step in steps):
        return prod(len(step.choices(keys)) for step in steps)
    rng = StableRandom("size")
    return sum(draw(steps, dict(keys), rng) for _ in range(_SIZE_PROBES)) // _SIZE_PROBES


def _steps(names: Sequence[str], keys: Mapping[str, Alternatives], rank: int, origin: str) -> list[GridStep]:
    """A key for one axis, such as kernel_h, takes that axis from the key for all of them."""
    steps = []
    for key in names:
        if key == "op":
            continue
        own = [column for column in columns_of(key, rank) if column in ONE_AXIS_KEYS and column in keys]
        shared = tuple(column for column in columns_of(key, rank) if column not in own)
        if shared and KEYS[key].is_required and key not in keys:
            missing = shared[0] if own else key
            raise BadInput(f"{origin}: {missing} is missing; add it, as in {missing} = [3, 5]")
        if shared:
            default = _following(FOLLOWERS[key], origin) if key in FOLLOWERS else DEFAULTS[key]
            steps.append(GridStep(keys.get(key, Alternatives(key, origin, (default,))), shared, rank))
        steps += [GridStep(keys[column], (column,), rank) for column in own]
    return steps


def _following(name: str, origin: str) -> Expression:
    """A word cannot be followed. It gives the key's default, and `why_invalid` then drops the case."""
    return Expression(f"{DEFAULTS[name]} if {name} in {list(KEYS[name].kind.words)} else {name}", origin)


def _in_dependency_order(steps: list[GridStep], origin: str) -> list[GridStep]:
    filled_by = {column: step for step in steps for column in step.columns}
    needs = {step: [filled_by[column] for column in step.reads if column in filled_by] for step in steps}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = [step.alternatives for step in reversed(error.args[1])]
        written = ", ".join(item.origin.removeprefix(f"{origin}: ") for item in cycle[1:])
        raise BadInput(
            f"{origin}: the expressions form a cycle, {' -> '.join(item.key for item in cycle)} "
            f"({written}); give one of these keys plain values"
        ) from None
    # Keys with one plain value go first, where they are set once for the whole grid.
    ordered = [step for step in steps if step.is_constant]
    while len(ordered) < len(steps):
        ordered.append(next(s for s in steps if s not in ordered and set(needs[s]) <= set(ordered)))
    return ordered
