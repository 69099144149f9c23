"""Where a report's values, or a table's cells, are not those that were recomputed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stillface.store.json_values import plain

# The inputs are the same bits on every machine, so only the order of a sum differs. Some sums are in float32.
RELATIVE = 1e-6
ABSOLUTE = 1e-9
# Characters of a value that a message shows.
SHOWN = 90
ABSENT = object()


@dataclass(frozen=True)
class Difference:
    path: str
    stated: Any
    recomputed: Any

    def __str__(self) -> str:
        if self.stated is ABSENT:
            return f"{self.path} is not in the report; it recomputes as {_shown(self.recomputed)}"
        if self.recomputed is ABSENT:
            return f"{self.path} is {_shown(self.stated)} in the report, and nothing recomputes it"
        return f"{self.path} is {_shown(self.stated)}, and recomputes as {_shown(self.recomputed)}"


def differences(stated: Any, recomputed: Any, path: str) -> Iterator[Difference]:
    """Between two JSON values."""
    if isinstance(stated, dict) and isinstance(recomputed, dict):
        for name in {**stated, **recomputed}:
            yield from differences(stated.get(name, ABSENT), recomputed.get(name, ABSENT), f"{path}.{name}")
    elif isinstance(stated, list) and isinstance(recomputed, list) and len(stated) == len(recomputed):
        for index, pair in enumerate(zip(stated, recomputed, strict=True)):
            yield from differences(pair[0], pair[1], f"{path}[{index}]")
    elif not _same(stated, recomputed):
        yield Difference(path, stated, recomputed)


def table_differences(stated: pd.DataFrame, recomputed: pd.DataFrame) -> Iterator[str]:
    """The first differing cell of each column. Rows count from 0."""
    if list(stated.columns) != list(recomputed.columns):
        yield str(Difference("its header", list(stated.columns), list(recomputed.columns)))
    elif len(stated) != len(recomputed):
        yield str(Difference("its number of rows", len(stated), len(recomputed)))
    else:
        for column in stated.columns:
            old, new = stated[column], recomputed[column]
            if len(rows := np.flatnonzero(~_agreeing(old, new))):
                first = Difference(f"{column} in row {rows[0]}", old.iloc[rows[0]], new.iloc[rows[0]])
                yield f"{first}" + (f" (rows that differ: {len(rows)})" if len(rows) > 1 else "")


def _agreeing(stated: pd.Series, recomputed: pd.Series) -> np.ndarray:
    if stated.dtype.kind == recomputed.dtype.kind == "f":
        old, new = (column.to_numpy(float, na_value=np.nan) for column in (stated, recomputed))
        return np.isclose(old, new, rtol=RELATIVE, atol=ABSOLUTE, equal_nan=True)
    pairs = zip(map(_cell, stated), map(_cell, recomputed), strict=True)
    return np.array([old == new or not any(differences(old, new, "")) for old, new in pairs], dtype=bool)


def _cell(value: Any) -> Any:
    try:
        return plain(value)
    except TypeError:  # Such as a date.
        return str(value)


def _same(stated: Any, recomputed: Any) -> bool:
    if {type(stated), type(recomputed)} in ({float}, {float, int}):
        return math.isclose(stated, recomputed, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
    return type(stated) is type(recomputed) and stated == recomputed


def _shown(value: Any) -> str:
    value = _cell(value)
    text = f"{value:.8g}" if isinstance(value, float) else repr(value)
    return text if len(text) <= SHOWN else f"{text[:SHOWN]}..."
