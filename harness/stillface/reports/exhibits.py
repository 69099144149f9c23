"""Every plot and quotation that a run's tables allow, each made once for the same data and code.

An experiment's `plots` are functions whose parameters name the tables that they read. One is left out if a
table without a default is absent, or if it returns None. A parameter called `statistics` gets what the
experiment's fixtures have recorded. A function may return plain values in place of a `Chart`, for the
experiment's own template.
"""

import inspect
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import first_line
from stillface.experiment import Experiment
from stillface.reports.cache import Cache
from stillface.reports.plots import Chart
from stillface.store.json_values import plain
from stillface.store.results import file_hash, sha256

Exhibit = Callable[..., Chart | dict[str, Any] | None]


@dataclass
class Exhibits:
    # Plain JSON by name. A chart's has its `title`, its `caption`, and its `wide` and `narrow` SVG.
    made: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Why each of the others failed.
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def charts(self) -> dict[str, dict[str, Any]]:
        return {name: made for name, made in self.made.items() if "wide" in made}


def make_exhibits(
    experiments: Sequence[Experiment], report: Mapping[str, Any], tables: Mapping[str, bytes], *, kept: Cache
) -> Exhibits:
    """`tables` are Parquet files by name."""
    hashed = cache(lambda name: sha256(tables[name]))
    read = cache(lambda name: pd.read_parquet(io.BytesIO(tables[name])))
    exhibits = Exhibits()
    for experiment in experiments:
        for name, exhibit in experiment.plots.items():
            wanted = inspect.signature(exhibit).parameters
            given = {"statistics": report.get(experiment.name, {})} if "statistics" in wanted else {}
            used = [key for key in wanted if key in tables and key not in given]
            if not used or any(wanted[key].default is not None for key in wanted.keys() - {*used, *given}):
                continue
            # What a user's function depends on is not known, so theirs is drawn afresh.
            source = kept if exhibit.__module__.startswith("stillface.") else Cache()
            try:
                key = [name, _code(), given, {table: hashed(table) for table in used}]
                if made := json.loads(source.get(key, partial(_make, exhibit, given, used, read))):
                    exhibits.made[name] = made
            except Exception as error:
                # No verdict rests on a plot, so one that fails is reported and costs nothing else.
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
    """What the library's own exhibits depend on, apart from their data."""
    return [version("matplotlib"), *map(file_hash, sorted(Path(__file__).parents[1].rglob("*.py")))]
