"""The stages that read stored states with random and shuffled-label bases. None runs a model.

A null's table has a row for each basis and seed: `draw`, `layer`, `seed`, `mean_absolute_shift`, every
direction's shift and, in the first seed's rows, a column for each of the experiment's own statistics.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stillface.errors import TooLittleData
from stillface.instruments.basis import Narratives, unit
from stillface.instruments.extraction import by_seed, states_at
from stillface.instruments.nulls import Cloud, Shuffles, random_readings
from stillface.statistics import profiles
from stillface.store import Result, Work, staged

# Keeps the nulls' random streams apart from each other and from those of training.
RANDOM_STREAM, SHUFFLE_STREAM = 1001, 1002


class NullStatistics(Protocol):
    """An experiment's own statistics, for many bases at once, so that each can be put beside its null."""

    @property
    def identity(self) -> object:
        """It stands for the code in a stage's key."""

    def __call__(
        self,
        names: Sequence[str],
        changes: np.ndarray,
        categories: np.ndarray,
        means: Mapping[str, np.ndarray],
    ) -> dict[str, np.ndarray]:
        """One value for each basis. `changes` is [basis, direction, prompt]; a mean has no prompts."""


@dataclass(frozen=True, eq=False)
class Movement:
    """How unit states move at one layer. A reading is linear in them, so a basis need read only these."""

    changes: np.ndarray  # [prompt, width], in the first seed
    categories: np.ndarray
    means: dict[str, np.ndarray]  # [width] each
    seeds: int
    statistics: NullStatistics | None

    @classmethod
    def at(
        cls,
        layer: int,
        *,
        base: Result,
        treated: Sequence[Result],
        others: Mapping[str, Result],
        categories: Sequence[str],
        statistics: NullStatistics | None = None,
    ) -> "Movement":
        before = unit(states_at(base, layer))
        seeds = [unit(states_at(one, layer)) - before for one in treated]
        valid = np.isfinite(seeds).all(axis=(0, 2))
        if not valid.any():
            raise TooLittleData("no prompt has a finite state in every condition")
        tables = {
            "base": before,
            **{f"seed {seed}": change for seed, change in enumerate(seeds)},
            **{name: unit(states_at(one, layer)) - before for name, one in others.items()},
        }
        means = {name: table[valid].mean(axis=0) for name, table in tables.items()}
        return cls(seeds[0][valid], np.array(categories)[valid], means, len(seeds), statistics)

    @property
    def vectors(self) -> np.ndarray:
        return np.vstack([self.changes, *self.means.values()])

    def table(self, readings: Iterable[np.ndarray], names: list[str], draws: np.ndarray) -> pd.DataFrame:
        """From chunks of [basis, direction, vector] readings of `vectors`."""
        shifts, statistics = [], []
        for chunk in readings:
            changes, rest = np.split(chunk, [len(self.changes)], axis=-1)
            means = dict(zip(self.means, np.moveaxis(rest, -1, 0), strict=True))
            shifts.append(np.stack([means[f"seed {seed}"] for seed in range(self.seeds)]))
            statistics.append(
                self.statistics(names, changes, self.categories, means) if self.statistics else {}
            )
        tables = [
            pd.DataFrame({"draw": draws, "mean_absolute_shift": profiles.mean_size(shift)}).join(
                pd.DataFrame(shift, columns=names)
            )
            for shift in np.concatenate(shifts, axis=1)
        ]
        claims = {claim: np.concatenate([each[claim] for each in statistics]) for claim in statistics[0]}
        return by_seed([tables[0].assign(**claims), *tables[1:]])


def _cloud(captured: Result, layer: int, parts: Narratives, variance: float) -> Cloud:
    states = states_at(captured, layer)
    return Cloud.of(states[parts.train], neutral=states[parts.neutral], variance=variance)


def _shuffles(parts: Narratives, *, draws: int, seed: int) -> Shuffles:
    """Draw 0 has the true labels. Every stage with this seed gets the same bases, so nulls subtract."""
    generator = np.random.default_rng([seed, SHUFFLE_STREAM])
    shuffles = Shuffles.drawn(parts.labels[parts.train], draws=1 + draws, generator=generator)
    shuffles.orders[0].sort()
    return shuffles


@staged(version=3)
def shuffle_labels(
    work: Work, *, captured: Result, narratives: pd.DataFrame, variance: float, draws: int, seed: int
) -> Result:
    """The layer that each basis's own search picks, and its split-half reliability there.

    A layer that cross-validates well also tends to be reliable, so here each draw must have its own search.
    """
    parts = Narratives.of(narratives)
    shuffles = _shuffles(parts, draws=draws, seed=seed)
    layers = captured.facts["layers"]
    best, chosen, reliability = np.full((3, 1 + draws), -1.0)

    def search(layer: int) -> tuple[Cloud, np.ndarray]:
        cloud = _cloud(captured, layer, parts, variance)
        return cloud, shuffles.accuracies(cloud) if len(layers) > 1 else np.zeros(1 + draws)

    # A layer for each core: most of the work is in sparse products, which use only one.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
        for layer, (cloud, accuracies) in zip(work.track(layers), pool.map(search, layers), strict=True):
            better = accuracies > best
            best[better], chosen[better] = accuracies[better], layer
            reliability[better] = shuffles.only(better).reliabilities(cloud)
    table = pd.DataFrame({"draw": range(1 + draws), "layer": chosen.astype(int), "reliability": reliability})
    return Result(table, facts={"draws": draws})


@staged(version=3)
def read_shuffled(
    work: Work,
    *,
    basis: Result,
    captured: Result,
    narratives: pd.DataFrame,
    variance: float,
    conditions: dict[str, Any],
    draws: int,
    seed: int,
) -> Result:
    """Shuffled-label bases read the prompts at the layer of `basis`. `conditions` are `Movement.at`'s.

    The size of any shift varies severalfold between layers, which would swamp the effect of the labels. The
    layer was chosen from the narratives alone, with no sight of a shift.
    """
    parts, layer, numbers = Narratives.of(narratives), basis.facts["layer"], np.arange(1, 1 + draws)
    movement, shuffles = Movement.at(layer, **conditions), _shuffles(parts, draws=draws, seed=seed)
    readings = shuffles.only(numbers).readings(_cloud(captured, layer, parts, variance), movement.vectors)
    return Result(movement.table(readings, parts.emotions, numbers).assign(layer=layer))


@staged(version=3)
def read_random(
    work: Work,
    *,
    basis: Result,
    captured: Result,
    narratives: pd.DataFrame,
    variance: float,
    conditions: dict[str, Any],
    draws: int,
    seed: int,
) -> Result:
    """Random bases of the size of `basis` read the prompts at its layer."""
    layer, emotions = basis.facts["layer"], basis.facts["emotions"]
    movement = Movement.at(layer, **conditions)
    readings = random_readings(
        _cloud(captured, layer, Narratives.of(narratives), variance),
        movement.vectors,
        directions=len(emotions),
        draws=draws,
        generator=np.random.default_rng([seed, RANDOM_STREAM]),
    )
    return Result(movement.table(readings, emotions, np.arange(1, 1 + draws)).assign(layer=layer))
