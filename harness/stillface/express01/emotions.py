"""The 24 emotion vectors of an arm, at every layer, and projections on them as z-scores.

The recipe is that of the emotion basis. Twenty sets of random directions, scaled alike, are the controls.
"""

import numpy as np
import pandas as pd

from stillface.express01 import costs
from stillface.express01.settings import EMOTIONS
from stillface.instruments.basis import Basis, Narratives, paper_recipe, unit
from stillface.models.handles import Model
from stillface.models.stages import captured, prompt_spans, text_spans
from stillface.store import Result, Work, staged

RANDOM_SETS = [f"random{index}" for index in range(20)]
RANDOM_SEED = 1709
NEUTRAL_VARIANCE = 0.5
BASELINE_STORIES = 20
# A story is pooled from its 40th token, or sooner so that 60 are left, but never from the attention sinks.
POOL_FROM, POOL_AT_LEAST, SINKS = 40, 60, 4


def z_scores(vectors: Result, states: np.ndarray) -> np.ndarray:
    """[row, layer, width] states to [row, layer, direction]: the 24 emotions, then the random sets."""
    return (_projections(vectors.arrays, states) - vectors.arrays["mean"]) / vectors.arrays["sd"]


def _projections(arrays: dict[str, np.ndarray], states: np.ndarray) -> np.ndarray:
    on_emotions = (states.swapaxes(0, 1) @ arrays["emotions"].swapaxes(1, 2)).swapaxes(0, 1)
    on_random = (states.reshape(-1, states.shape[2]) @ arrays["random"].T).reshape(*states.shape[:2], -1)
    return np.concatenate([on_emotions, on_random], axis=2)


@staged(version=1, cost=costs.stories)
def build_emotion_vectors(work: Work, *, model: Model, stories: pd.DataFrame, baseline_skip: int) -> Result:
    """From the training stories as raw text. `mean` and `sd` come from the neutral stories' tokens."""
    from stillface.models.capture import Span, every_position

    layers = range(model.checkpoint.depth)
    parts = Narratives.of(stories, list(EMOTIONS))
    spans = [
        Span(span.ids, max(SINKS, min(POOL_FROM, len(span.ids) - POOL_AT_LEAST)))
        for span in text_spans(model, list(stories["text"]), skip=SINKS)
    ]
    states = captured(work, model, spans, layers).arrays["states"]
    recipes = [paper_recipe(states[parts.neutral, layer], variance=NEUTRAL_VARIANCE) for layer in layers]
    bases = [
        recipe(states[parts.train, layer], parts.labels[parts.train]) for layer, recipe in enumerate(recipes)
    ]
    draws = np.random.default_rng(RANDOM_SEED).standard_normal(
        (len(RANDOM_SETS) * len(EMOTIONS), states.shape[2])
    )
    arrays = {
        "emotions": np.stack([basis.directions for basis in bases]),
        "random": unit(draws).astype(np.float32),
    }
    with model.open() as network:
        neutral = [spans[row].ids for row in np.flatnonzero(parts.neutral)[:BASELINE_STORIES]]
        tokens = (every_position(network, ids, layers=layers)[:, baseline_skip:].numpy() for ids in neutral)
        baseline = np.concatenate([_projections(arrays, text.swapaxes(0, 1)) for text in tokens])
    arrays |= {"mean": baseline.mean(axis=0), "sd": baseline.std(axis=0, ddof=1)}
    return Result(_accuracy_by_layer(arrays["emotions"], states[parts.holdout], parts), arrays)


@staged(version=1, cost=costs.held_out_stories)
def measure_transfer(work: Work, *, model: Model, arm: str, vectors: Result, stories: pd.DataFrame) -> Result:
    """How often each layer's vectors name a held-out text's emotion, as a raw story and as a chat message."""
    parts = Narratives.of(stories, list(EMOTIONS))
    spans = prompt_spans(model, list(stories["text"][parts.holdout]))
    states = captured(work, model, spans, range(model.checkpoint.depth)).arrays["states"]
    chat = _accuracy_by_layer(vectors.arrays["emotions"], states, parts)
    return Result(vectors.table.merge(chat, on="layer", suffixes=("_story", "_chat")).assign(arm=arm))


def _accuracy_by_layer(directions: np.ndarray, held_out: np.ndarray, parts: Narratives) -> pd.DataFrame:
    """Texts are centred on their own mean, or the offset between formats would name one emotion for all."""
    if not len(held_out):
        return pd.DataFrame({"layer": range(len(directions)), "accuracy": np.nan})
    centred = held_out - held_out.mean(axis=0)
    named = [Basis(vectors).classify(centred[:, layer]) for layer, vectors in enumerate(directions)]
    return pd.DataFrame(
        {"layer": range(len(named)), "accuracy": (named == parts.labels[parts.holdout]).mean(axis=1)}
    )
