"""Expressions over a case's keys: parsed by Python's grammar, interpreted here, never passed to `eval`."""

import ast
import itertools
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sweep.cases.operations import ARITHMETIC, COMPARISONS, FUNCTIONS, check_alternatives, collapse, truth
from sweep.model.caching import once
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.keys import (
    AXIS_KEYS,
    CHOICES,
    DEFAULTS,
    KEY_COLUMNS,
    ONE_AXIS_KEYS,
    PADDING_WORDS,
    PER_AXIS,
    RANKS,
    columns_of,
    read_value,
)
from sweep.model.kinds import AXES, axis_names, links_of, split_axes
from sweep.model.steps import POST_STEPS

MAX_LENGTH = 2000
MAX_DEPTH = 50

GRID_NAMES = (*DEFAULTS, *ONE_AXIS_KEYS)
# A filter sees the whole case, so it may also use what follows from the keys.
FILTER_NAMES = tuple(dict.fromkeys([*GRID_NAMES, *PER_AXIS, *KEY_COLUMNS]))

_WORD_CHOICES = {**CHOICES, "padding_mode": ("explicit", *PADDING_WORDS)}
# Values that need no quotes, which a shell would eat.
_WORDS: dict[str, Any] = {word: word for choices in (*_WORD_CHOICES.values(), POST_STEPS) for word in choices}
_WORDS |= {"true": True, "false": False}
# Where a value starts, a minus belongs to its first axis, as it does in a case line.
_OWN_MINUS = r"(?:^|(?<=[,\[(=<>])|(?<=[,=<>] )|(?<=else ))-"
_BARE_AXES = rf"(?:{_OWN_MINUS})?[0-9]+(?:x-?[0-9]+)+"
_BARE_CHAIN = r"(?:{0})(?: ?\+ ?(?:{0}))+".format("|".join(POST_STEPS))
_TEXT_OR_BARE_VALUE = re.compile(rf""""[^"]*"|'[^']*'|(?<![\w.])({_BARE_AXES}|{_BARE_CHAIN})(?!\w)""")

Keys = Mapping[str, Any]
Evaluator = Callable[[Keys], Any]


class _NoSuchAxis(Exception):
    """The expression reads an axis, such as size_h, that this op does not have, or a row's empty column."""


class Expression:
    """Call it with a case's flat keys. `origin` says where the text was written, for messages.

    `texts` are further names that hold text, each with its possible values, or with none for any text.
    """

    def __init__(
        self,
        text: str | ast.expr,
        origin: str,
        allowed: Collection[str] = FILTER_NAMES,
        texts: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        self.origin = origin
        self.names: set[str] = set()
        self._allowed = allowed
        self._texts = texts or {}
        self._words = {word: word for words in self._texts.values() for word in words} | _WORDS
        try:
            self._tree = _parse(text) if isinstance(text, str) else text
            self._evaluate = self._compile(self._tree, depth=0)
        except BadInput as error:
            raise BadInput(f"{origin}: {error}") from None

    def __call__(self, keys: Keys) -> Any:
        try:
            return self._evaluate(keys)
        except _NoSuchAxis as error:
            problem = f"{keys['op']} has no {error}; give that op a grid of its own"
        except ZeroDivisionError:
            problem = "it divides by zero; guard the divisor, as in max(n, 1)"
        except OverflowError:
            problem = "a number in it passes 2**63; use smaller ones"
        except (TypeError, ValueError) as error:
            problem = f"{error}; check the values that it combines"
        except BadInput as error:
            problem = str(error)
        raise self.error(problem, keys)

    @once
    def columns(self) -> tuple[str, ...]:
        """The flat keys that it needs. The op tells which axes there are."""
        names = sorted({"op", *self.names, *(["padding_mode"] if "padding" in self.names else [])})
        return tuple(column for name in names for column in columns_of(name, len(AXES)))

    @property
    def words(self) -> set[Any]:
        """Its names and constants."""
        nodes = [node for node in ast.walk(self._tree) if isinstance(node, ast.Name | ast.Constant)]
        return {node.id if isinstance(node, ast.Name) else node.value for node in nodes}

    def conjuncts(self) -> list["Expression"]:
        """The sides of an outermost `and`, unless one could be there to guard another's division."""
        divisors = (
            node.right
            for node in ast.walk(self._tree)
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod)
        )
        match self._tree:
            case ast.BoolOp(op=ast.And(), values=sides) if all(isinstance(n, ast.Constant) for n in divisors):
                return [Expression(side, self.origin, self._allowed, self._texts) for side in sides]
        return [self]

    def error(self, problem: str, keys: Keys) -> BadInput:
        seen = []
        for name in sorted(self.names):
            if name in keys or name in AXIS_KEYS:
                seen.append(f"{name}={_reader(name)(keys)}")
        return BadInput(f"{self.origin}{' at ' if seen else ''}{' '.join(seen)}: {problem}")

    def holds(self, keys: Keys) -> bool:
        result = self(keys)
        try:
            return truth(result)
        except BadInput as error:
            raise self.error(str(error), keys) from None

    def _compile(self, node: ast.expr, depth: int) -> Evaluator:
        if depth > MAX_DEPTH:
            raise BadInput(f"it nests deeper than the limit of {MAX_DEPTH} levels; simplify it")

        def inner(*nodes: ast.expr) -> list[Evaluator]:
            return [self._compile(child, depth + 1) for child in nodes]

        match node:
            case ast.Constant(value=int() | float() | str() as value):
                axes = split_axes(value) if isinstance(value, str) else None
                constant = collapse(axes) if axes else value
                return lambda keys: constant
            case ast.Name(id=name):
                return self._name(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return _listing(inner(*items))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
                return _calling(ARITHMETIC[type(op)], inner(left, right))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _calling(lambda value: not truth(value), inner(operand))
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in ARITHMETIC:
                return _calling(ARITHMETIC[type(sign)], inner(operand))
            case ast.BoolOp(op=connective, values=values):
                return _until(isinstance(connective, ast.Or), inner(*values))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition, then, otherwise = inner(test, body, orelse)
                return lambda keys: then(keys) if truth(condition(keys)) else otherwise(keys)
            case ast.Compare(ops=ops) if all(type(op) in COMPARISONS for op in ops):
                pairs = zip(ops, itertools.pairwise([node.left, *node.comparators]), strict=True)
                links = [self._comparison(op, *pair, inner(*pair)) for op, pair in pairs]
                return links[0] if len(links) == 1 else _until(False, links)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name not in FUNCTIONS:
                    raise BadInput(f"unknown function {quote(name)}; {suggest(name, FUNCTIONS)}")
                return _calling(FUNCTIONS[name], inner(*arguments))
        raise BadInput(
            "it holds something that expressions lack; use keys, numbers, lists, + - * / // % **, "
            f"comparisons, and, or, not, if-else and the functions {', '.join(FUNCTIONS)}"
        )

    def _name(self, name: str) -> Evaluator:
        if name in self._allowed:
            self.names.add(name)
            return _reader(name)
        if name in self._words:
            return lambda keys: self._words[name]
        if name in FILTER_NAMES:
            raise BadInput(f"{name} follows from the other keys; use it in `where`")
        raise BadInput(f"unknown name {quote(name)}; {suggest(name, [*self._allowed, *self._words])}")

    def _comparison(
        self, op: ast.cmpop, left: ast.expr, right: ast.expr, sides: list[Evaluator]
    ) -> Evaluator:
        for index, (subject, other) in enumerate([(left, right), (right, left)]):
            if not isinstance(subject, ast.Name) or subject.id not in self._allowed:
                continue
            if isinstance(op, ast.In | ast.NotIn) and index == 1:
                if subject.id == "post":  # by whole steps, or relu would be in relu6
                    self._check_words("post", other)
                    sides[1] = lambda keys: links_of(keys["post"])
                continue  # as in "'transpose' in op"
            if self._check_words(subject.id, other):
                sides[index] = _padding_word_or_numbers
        compare = COMPARISONS[type(op)]

        def evaluate(keys: Keys) -> bool:
            try:
                return compare(sides[0](keys), sides[1](keys))
            except _NoSuchAxis:
                return False

        return evaluate

    def _check_words(self, key: str, other: ast.expr) -> bool:
        """Refuse a word that `key` can never equal. True when padding is compared with one of its words."""
        choices, names_padding = self._texts.get(key, _WORD_CHOICES.get(key)), False
        for item in other.elts if isinstance(other, ast.List | ast.Tuple) else [other]:
            word = item.value if isinstance(item, ast.Constant) else None
            if isinstance(item, ast.Name) and item.id not in self._allowed:
                word = self._words[item.id]
            if word is None:
                continue
            if choices and word not in choices:
                raise BadInput(f"{quote(word)} is no {key}; {suggest(word, choices)}")
            if choices is None and isinstance(word, str):
                value = read_value("size" if key == "output_size" else key, word)
                if isinstance(value, int):
                    raise BadInput(f"{quote(word)} is text; remove the quotes around it")
                names_padding |= value in PADDING_WORDS
        return names_padding


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise BadInput(f"it has {len(text):,} characters and the limit is {MAX_LENGTH:,}; shorten it")
    source = _TEXT_OR_BARE_VALUE.sub(
        lambda match: repr(match[1].replace(" ", "")) if match[1] else match[0], " ".join(text.split())
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it cannot be parsed"
        raise BadInput(f"{cause}; write it as in Python, such as stride == 2 or range(1, size)") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name):
            node.comparators = [_as_word(other, CHOICES.get(node.left.id, ())) for other in node.comparators]
    return tree


def _as_word(node: ast.expr, words: Collection[str]) -> ast.expr:
    """In `grads == bias`, bias is the value of that name and not the key."""
    if isinstance(node, ast.List | ast.Tuple):
        return ast.List([_as_word(item, words) for item in node.elts], ast.Load())
    return ast.Constant(node.id) if isinstance(node, ast.Name) and node.id in words else node


def _padding_word_or_numbers(keys: Keys) -> Any:
    mode = keys.get("padding_mode")
    return mode if mode in PADDING_WORDS else _reader("padding")(keys)


def _reader(name: str) -> Evaluator:
    if name in PER_AXIS:
        columns = {op: axis_names(name, rank) for op, rank in RANKS.items()}
        return lambda keys: collapse([keys[column] for column in columns[keys["op"]]])

    def read(keys: Keys) -> Any:
        if name not in keys:
            raise _NoSuchAxis(name)
        return keys[name]

    return read


def _until(decisive: bool, parts: list[Evaluator]) -> Evaluator:
    def evaluate(keys: Keys) -> bool:
        for part in parts:
            if truth(part(keys)) is decisive:
                return decisive
        return not decisive

    return evaluate


def _calling(function: Callable[..., Any], arguments: list[Evaluator]) -> Evaluator:
    return lambda keys: function(*[argument(keys) for argument in arguments])


def _listing(items: list[Evaluator]) -> Evaluator:
    def evaluate(keys: Keys) -> list[Any]:
        values: list[Any] = []
        for item in items:
            value = item(keys)
            values.extend(value if isinstance(value, list) else [value])
            check_alternatives(len(values))
        return values

    return evaluate
