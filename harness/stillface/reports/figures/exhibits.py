"""Every figure and quotation that a run's tables allow, each made once for the same data and code.

An exhibit is a function whose parameters name the tables that it reads. It is left out if one without a
default is absent, or if it returns None.
"""

import inspect
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import first_line
from stillface.reports.archive import plain
from stillface.reports.cache import Cache
from stillface.reports.figures import express01, outputs, spectrum, suppression
from stillface.reports.figures.canvas import Chart
from stillface.statistics.estimates import Estimate
from stillface.store.results import file_hash, sha256
from stillface.suppression.expression import Expression
from stillface.suppression.shifts import Shift

Exhibit = Callable[..., Chart | dict[str, Any] | None]
EXHIBITS: dict[str, Exhibit] = {
    "severity": suppression.severity,
    "emotionality": suppression.emotionality,
    "spectrum": spectrum.spectrum,
    "directions": outputs.directions,
    "nulls": spectrum.null_sizes,
    "four-emotions": suppression.four_emotions,
    "samples": outputs.samples,
    "held-out-errors": express01.probe_errors,
    "depth-profiles": express01.depth_profiles,
    "emotion-depths": express01.emotion_depths,
    "history": express01.history,
    "capacity": express01.capacity,
    "completions": outputs.completions,
    "ribbons": outputs.ribbon,
    "reels": outputs.reels,
}


@dataclass
class Exhibits:
    # Plain JSON by name. A chart's has its `title`, its `caption`, and its `wide` and `narrow` SVG.
    made: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Why each of the others failed.
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def charts(self) -> dict[str, dict[str, Any]]:
        return {name: made for name, made in self.made.items() if "wide" in made}


def make_exhibits(report: Mapping[str, Any], tables: Mapping[str, bytes], *, kept: Cache) -> Exhibits:
    """`tables` are Parquet files by name."""
    settings = {"layers": report.get("express01", {}).get("layers", {})}
    hashed = cache(lambda name: sha256(tables[name]))
    read = cache(lambda name: pd.read_parquet(io.BytesIO(tables[name])))
    exhibits = Exhibits()
    for name, exhibit in EXHIBITS.items():
        wanted = inspect.signature(exhibit).parameters
        given = {key: value for key, value in settings.items() if key in wanted}
        used = [key for key in wanted if key in tables and key not in given]
        if not used or any(wanted[key].default is not None for key in wanted.keys() - {*used, *given}):
            continue
        try:
            key = [name, _code(), given, {table: hashed(table) for table in used}]
            if made := json.loads(kept.get(key, partial(_make, exhibit, given, used, read))):
                exhibits.made[name] = made
        except Exception as error:
            # A user's own table may have one of these names and other columns.
            exhibits.failures[name] = f"{type(error).__name__}: {first_line(error)}"
    return exhibits


def _make(
    exhibit: Exhibit, given: dict[str, Any], used: list[str], read: Callable[[str], pd.DataFrame]
) -> bytes:
    made = exhibit(**given, **{name: read(name) for name in used})
    if isinstance(made, Chart):
        drawn = {"wide": made.svg(), "narrow": made.svg(narrow=True)}
        made = {"title": made.title, "caption": made.caption, **drawn}
    return json.dumps(plain(made)).encode()


@cache
def _code() -> list[str]:
    """What an exhibit depends on, apart from its data."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    files += [Path(inspect.getfile(used)) for used in (Estimate, Expression, Shift)]
    return [version("matplotlib"), *map(file_hash, files)]
