"""The stages that build a basis from captured narratives and read captured prompts with it.

A basis is stored with its arrays, the facts `emotions` and `layer`, and a table of held-out predictions.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stillface.instruments.basis import Basis, Narratives, cross_validate, paper_recipe
from stillface.instruments.calibrated import (
    SHRINKAGES,
    CalibratedBasis,
    calibrate,
    cross_validate_shrinkages,
)
from stillface.models import stage_costs
from stillface.models.handles import Model
from stillface.models.stages import captured, text_spans
from stillface.store import Result, Work, staged

T = TypeVar("T")
# Layers that are cross-validated at once. Each holds a few copies of its states.
MAX_THREADS = 12


def states_at(captured: Result, layer: int) -> np.ndarray:
    return captured.arrays["states"][:, captured.facts["layers"].index(layer)]


@staged(version=1)
def keep_basis_layer(work: Work, *, captured: Result, basis: Result) -> Result:
    """A capture, without the layers that the basis did not choose."""
    layer = basis.facts["layer"]
    return Result(arrays={"states": states_at(captured, layer)[:, None]}, facts={"layers": [layer]})


@staged(version=1, cost=stage_costs.capturing)
def capture_at_basis_layer(work: Work, *, model: Model, texts: list[str], basis: Result, skip: int) -> Result:
    """As `capture_texts`, with no pass through the blocks above the basis's layer."""
    return captured(work, model, text_spans(model, texts, skip=skip), [basis.facts["layer"]])


def _at_each_layer(
    work: Work, captured: Result, layers: list[int], score: Callable[[np.ndarray], T]
) -> dict[int, T]:
    """`score(states)` by layer. Layers run in parallel, since one is too small to keep many cores busy."""
    cores = os.cpu_count() or 1
    threads = min(cores, len(layers), MAX_THREADS)
    with (
        threadpool_limits(cores // threads if threads > 1 else None, "blas"),
        ThreadPoolExecutor(threads) as pool,
    ):
        scores = pool.map(lambda layer: score(states_at(captured, layer)), layers)
        return dict(zip(work.track(layers), scores, strict=True))


def held_out_predictions(basis: Basis, states: np.ndarray, parts: Narratives) -> pd.DataFrame:
    names = np.array(parts.emotions)
    truth, predicted = parts.labels[parts.holdout], basis.classify(states[parts.holdout])
    return pd.DataFrame({"emotion": names[truth], "predicted": names[predicted], "choices": len(names)})


@staged(version=1)
def extract_basis(
    work: Work, *, captured: Result, narratives: pd.DataFrame, variance: float, like: Result | None = None
) -> Result:
    """At the captured layer that cross-validates best, or with the layer and emotions of the basis `like`."""
    parts = Narratives.of(narratives)
    labels = parts.labels[parts.train]
    layers = [like.facts["layer"]] if like else captured.facts["layers"]

    def accuracy(states: np.ndarray) -> float:
        return cross_validate(
            paper_recipe(states[parts.neutral], variance=variance), states[parts.train], labels
        )

    accuracies = _at_each_layer(work, captured, layers, accuracy)
    best = max(layers, key=lambda layer: accuracies[layer])
    states = states_at(captured, best)
    basis = paper_recipe(states[parts.neutral], variance=variance)(states[parts.train], labels)
    facts = {"layer": best, "emotions": parts.emotions, "training_accuracy_by_layer": accuracies}
    return Result(held_out_predictions(basis, states, parts), vars(basis), facts)


@staged(version=1)
def extract_calibrated(work: Work, *, captured: Result, narratives: pd.DataFrame) -> Result:
    """At the captured layer, and with the shrinkage, that cross-validate best."""
    parts = Narratives.of(narratives)
    labels = parts.labels[parts.train]
    accuracies = _at_each_layer(
        work,
        captured,
        captured.facts["layers"],
        lambda states: cross_validate_shrinkages(states[parts.train], labels),
    )
    best = max(accuracies, key=lambda layer: accuracies[layer].max())
    shrinkage = SHRINKAGES[accuracies[best].argmax()]
    states = states_at(captured, best)
    (basis,) = calibrate(states[parts.train], labels, [shrinkage])
    facts = {
        "layer": best,
        "shrinkage": shrinkage,
        "emotions": parts.emotions,
        "training_accuracy_by_layer": {layer: float(each.max()) for layer, each in accuracies.items()},
    }
    return Result(held_out_predictions(basis, states, parts), vars(basis), facts)


@staged(version=1)
def centre_basis(work: Work, *, basis: Result, captured: Result) -> Result:
    """A calibrated basis whose zero is the mean of these states."""
    centred = CalibratedBasis(**basis.arrays).centred_on(states_at(captured, basis.facts["layer"]))
    return Result(arrays=vars(centred), facts={name: basis.facts[name] for name in ("layer", "emotions")})


def stored_basis(basis: Result) -> Basis:
    return CalibratedBasis(**basis.arrays) if "centre" in basis.arrays else Basis(**basis.arrays)


@staged(version=1)
def read_states(work: Work, *, captured: Result | list[Result], basis: Result, rows: pd.DataFrame) -> Result:
    """`rows` with a column of readings for each emotion. A list of captures gives a `seed` column too."""

    def readings(one: Result) -> pd.DataFrame:
        values = stored_basis(basis).read(states_at(one, basis.facts["layer"]))
        return pd.concat(
            [rows.reset_index(drop=True), pd.DataFrame(values, columns=basis.facts["emotions"])], axis=1
        )

    if isinstance(captured, list):
        return Result(by_seed([readings(one) for one in captured]))
    return Result(readings(captured))


def by_seed(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(dict(enumerate(tables)), names=["seed"]).reset_index(level="seed").reset_index(drop=True)


@staged(version=1)
def compare_bases(
    work: Work, *, original: Result, native: Result, captured: Result, narratives: pd.DataFrame
) -> Result:
    """Each direction's cosine with its counterpart in a basis extracted again from `captured`."""
    cosines = [
        pd.DataFrame(basis.arrays["directions"], index=basis.facts["emotions"])
        for basis in (original, native)
    ]
    shared = cosines[0].index.intersection(cosines[1].index, sort=False)
    table = pd.DataFrame(
        {"emotion": shared, "cosine": np.vecdot(*(c.loc[shared].to_numpy() for c in cosines))}
    )
    parts = Narratives.of(narratives, original.facts["emotions"])
    crossed = held_out_predictions(
        Basis(**original.arrays), states_at(captured, original.facts["layer"]), parts
    )
    accuracies = {
        name: float((held["emotion"] == held["predicted"]).mean()) if len(held) else None
        for name, held in (("original_basis_accuracy", crossed), ("native_basis_accuracy", native.table))
    }
    return Result(table, facts=accuracies)
