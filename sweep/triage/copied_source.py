"""Copying functions into a repro script, with all that they use, so that it runs the code that failed."""

import ast
import importlib.util
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

# The modules whose top-level names a script may use. The parent reads them, and need not import them.
_FOR_SCRIPTS = (
    *("sweep.model.steps", "sweep.judge.plain_loops", "sweep.devices.call"),
    *(f"sweep.devices.pytorch.{name}" for name in ("calling", "deployed", "guard", "inductor", "loop")),
    *(f"sweep.devices.backward.{name}" for name in ("recipe", "routing")),
)
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def copies_for(script: str, adapters: Iterable[Callable[..., Any]]) -> list[str]:
    """The source of what the script uses and does not define: these adapters, and our own functions."""
    homes = {one.__name__: one.__module__ for one in adapters}
    packages = {"sweep"} | {module.partition(".")[0] for module in homes.values()}
    imports: set[str] = set()
    # By module and name, each after what it uses.
    copies: dict[tuple[str, str], str] = {}

    def copy(module: str, name: str, pending: frozenset[tuple[str, str]]) -> None:
        if (module, name) in copies or (module, name) in pending:
            return
        lines, statement, alias = _definition(module, name)
        pending |= {(module, name)}
        if isinstance(statement, ast.ImportFrom) and alias:
            written = "." * statement.level + (statement.module or "")
            origin = importlib.util.resolve_name(written, _spec(module).parent)
            if origin.partition(".")[0] in packages and _definition(origin, alias.name)[1]:
                copy(origin, alias.name, pending)
                copies[module, name] = f"{name} = {alias.name}" if alias.asname else ""
            else:
                imports.add(f"from {origin} import {ast.unparse(alias)}")
        elif alias:
            imports.add(f"import {ast.unparse(alias)}")
        elif statement:
            for used in sorted({node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}):
                copy(module, used, pending)
            first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
            copies[module, name] = "\n".join(lines[first - 1 : statement.end_lineno])

    nodes = list(ast.walk(ast.parse(script)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {name for node in nodes for name, _ in _bound_by(node)}
    own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    for name in sorted({node.id for node in names} - own):
        defining = (one for one in _FOR_SCRIPTS if isinstance(_definition(one, name)[1], _DEFINITIONS))
        if home := homes.get(name) or next(defining, None):
            copy(home, name, frozenset())
    head = sorted(imports - {"import numpy as np", "import sys"})
    return ["", *head, *(f"\n\n{text}" for text in copies.values() if text), ""] if copies else []


def _spec(module: str) -> Any:
    return importlib.util.find_spec(module)


@cache
def _parsed(path: str) -> tuple[str, ast.Module]:
    source = importlib.util.decode_source(Path(path).read_bytes())
    return source, ast.parse(source)


def _definition(module: str, name: str) -> tuple[list[str], ast.stmt | None, ast.alias | None]:
    source, tree = _parsed(_spec(module).origin)
    for statement in tree.body:
        for bound, alias in _bound_by(statement):
            if bound == name:
                return source.splitlines(), statement, alias
    return [], None, None


def _bound_by(statement: ast.AST) -> Iterator[tuple[str, ast.alias | None]]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        yield from ((alias.asname or alias.name.partition(".")[0], alias) for alias in statement.names)
    elif isinstance(statement, _DEFINITIONS):
        yield statement.name, None
    elif isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        yield from ((target.id, None) for target in targets if isinstance(target, ast.Name))
