"""Copying functions into a repro script, with all that they use, so that it runs the code that failed."""

import ast
import importlib.util
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


def source_of(objects: Iterable[Any], used_by: str) -> list[str]:
    """Of those top-level functions and classes, or "module:name", that the script's text names."""
    names = [one.split(":") if isinstance(one, str) else [one.__module__, one.__name__] for one in objects]
    packages = {"sweep"} | {module.partition(".")[0] for module, _ in names}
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

    for module, name in names:
        if re.search(rf"\b{name}\b", used_by):
            copy(module, name, frozenset())
    head = sorted(imports - {"import numpy as np", "import sys"})
    return ["", *head, *(f"\n\n{text}" for text in copies.values() if text), ""] if copies else []


def _spec(module: str) -> Any:
    return importlib.util.find_spec(module)


def _definition(module: str, name: str) -> tuple[list[str], ast.stmt | None, ast.alias | None]:
    source = importlib.util.decode_source(Path(_spec(module).origin).read_bytes())
    for statement in ast.parse(source).body:
        for bound, alias in _bound_by(statement):
            if bound == name:
                return source.splitlines(), statement, alias
    return [], None, None


def _bound_by(statement: ast.stmt) -> Iterator[tuple[str, ast.alias | None]]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        yield from ((alias.asname or alias.name.partition(".")[0], alias) for alias in statement.names)
    elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name, None
    elif isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        yield from ((target.id, None) for target in targets if isinstance(target, ast.Name))
