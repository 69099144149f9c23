"""Each claim's test, with the helpers and constants of its file that it uses."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stillface.reports.runs import inside
from stillface.seal.files import content
from stillface.seal.source import Module, first_line_of
from stillface.statistics.records import ClaimRecord


@dataclass(frozen=True)
class Quotation:
    code: str
    # Whether its line or its docstring is not the one that the run recorded.
    moved: bool


def sources(claims: Sequence[ClaimRecord], root: Path) -> dict[str, Quotation]:
    """By a record's `source`, in the order of the claims. One that is not under `root` is left out."""
    module_at = cache(lambda path: _module(root, path))
    found = {}
    for claim in claims:
        line = (claim.source or "").rpartition(":")[2]
        if (
            not claim.source
            or claim.source in found
            or not line.isdecimal()
            or not (module := module_at(claim.file))
        ):
            continue
        name = claim.id.partition("[")[0]
        if test := module.function(f"test_{name}", near=int(line)) or module.function(name, near=int(line)):
            hypothesis = " ".join((ast.get_docstring(test) or "").split())
            moved = (first_line_of(test), hypothesis) != (int(line), claim.hypothesis)
            found[claim.source] = Quotation(module.quote(*module.with_helpers(test)), moved)
    return found


def _module(root: Path, path: str) -> Module | None:
    # A report may be somebody else's, and must not draw other files into a page that gets passed on.
    file = inside(root, path)
    return Module(path, content(file)) if file and file.suffix == ".py" and file.is_file() else None
