"""Each claim's test, with the helpers and constants of its file that it uses."""

import ast
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stillface.reports.page.wording import Record
from stillface.reports.runs import inside
from stillface.seal.source import first_line_of, hypothesis_of

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Source:
    place: str
    code: str
    # Whether its line or its docstring is not the one that the run recorded.
    moved: bool


def sources(claims: Sequence[Record], root: Path) -> dict[str, Source]:
    """By a record's `source`. One that cannot be found under `root` is left out."""
    parsed = cache(lambda path: _parsed(root, path))
    found = {}
    for claim in claims:
        path, _, line = (claim["source"] or "").rpartition(":")
        if claim["source"] in found or not line.isdecimal() or not (file := parsed(path)):
            continue
        lines, module = file
        name = claim["id"].partition("[")[0]
        tests = [n for n in ast.walk(module) if isinstance(n, Function) and n.name in (name, f"test_{name}")]
        # A helper may bear the claim's name, and a test may have moved.
        tests.sort(key=lambda node: (not node.name.startswith("test"), abs(first_line_of(node) - int(line))))
        if tests:
            test = tests[0]
            shown = (
                "\n".join(lines[first_line_of(n) - 1 : n.end_lineno]) for n in _with_helpers(test, module)
            )
            moved = (first_line_of(test), hypothesis_of(test)) != (int(line), claim["hypothesis"])
            found[claim["source"]] = Source(claim["source"], "\n\n".join(shown), moved)
    return dict(sorted(found.items(), key=lambda item: _order(item[0])))


def _order(place: str) -> tuple[bool, str, int]:
    path, _, line = place.rpartition(":")
    return "express01" in path, path, int(line)


def _parsed(root: Path, path: str) -> tuple[list[str], ast.Module] | None:
    # A report may be somebody else's, and must not draw other files into a page that gets passed on.
    if not (file := inside(root, path)) or file.suffix != ".py":
        return None
    try:
        with tokenize.open(file) as stream:
            text = stream.read()
        return text.split("\n"), ast.parse(text)
    except (OSError, SyntaxError, ValueError):
        return None


def _with_helpers(test: ast.stmt, module: ast.Module) -> list[ast.stmt]:
    defined: dict[str, ast.stmt] = {}
    for node in module.body:
        if isinstance(node, Function | ast.ClassDef):
            defined[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            defined |= {name: node for target in targets for name in _names(target)}
    used = [test]
    for node in used:
        used += {defined[name] for name in _names(node) if name in defined} - {*used}
    return sorted(used, key=first_line_of)


def _names(node: ast.AST) -> set[str]:
    """Parameters too, since they name fixtures."""
    parts = list(ast.walk(node))
    return {p.id for p in parts if isinstance(p, ast.Name)} | {p.arg for p in parts if isinstance(p, ast.arg)}
