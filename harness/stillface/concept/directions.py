"""A concept's direction: the mean state of its texts, less that of all texts.

Replies under opposed system prompts come in pairs, and each pair is first centred on its own mean. The same
formula then gives the difference of the two means, as in persona vectors (arXiv 2507.21509), and
shuffled labels give its null. Unlike that paper, no judge filters the pairs.

A table of `items` has a row for each text: `emotion` (its label), `split`, `fold`, and `group`, which replies
to one prompt share. The negative reply's label is `opposite(concept)`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stillface.errors import InputError
from stillface.instruments.basis import label_contrasts, unit
from stillface.instruments.extraction import states_at
from stillface.models import costs
from stillface.models.handles import Model
from stillface.models.stages import captured
from stillface.store import Load, Result, Stage, Store, Work, staged
from stillface.store.costs import TURN_TOKENS


def opposite(concept: str) -> str:
    # No name from a user's file has an underscore.
    return f"not_{concept}"


def _reading(stage: Stage, store: Store) -> Load:
    replies = stage.replies(store)
    tokens = replies.count * (replies.prompt + TURN_TOKENS + replies.reply)
    return costs.reading(stage.inputs["model"], tokens, last_block=max(stage.inputs["layers"]))


@staged(version=1, cost=_reading)
def capture_replies(work: Work, *, model: Model, replies: Result, column: str, layers: list[int]) -> Result:
    """The mean state over each reply, after its prompt. An empty reply is read at the prompt's last token."""
    from stillface.models.capture import Span

    spans = []
    for prompt, reply in zip(replies.table["prompt"], replies.table[column], strict=True):
        ids = model.chat.reply_ids(reply)
        spans.append(Span(model.chat.prompt(prompt, room=len(ids)) + ids, -max(1, len(ids))))
    return captured(work, model, spans, layers)


@staged(version=1)
def centre_pairs(work: Work, *, pairs: list[tuple[Result, Result]]) -> Result:
    """Each capture's states in turn, less the mean of each state and its counterpart in the other."""
    halves = [(positive.arrays["states"] - negative.arrays["states"]) / 2 for positive, negative in pairs]
    states = np.concatenate([sign * half for half in halves for sign in (1, -1)])
    return Result(arrays={"states": states}, facts={"layers": pairs[0][0].facts["layers"]})


@staged(version=1)
def extract_directions(
    work: Work, *, captured: Result, items: pd.DataFrame, names: list[str], target: str
) -> Result:
    """At the layer where the target's texts stand furthest from the others, in left-out training folds."""
    train = (items["split"] == "train").to_numpy()
    separations = {
        layer: _separation(states_at(captured, layer)[train], items[train], target)
        for layer in work.track(captured.facts["layers"])
    }
    layer = max(separations, key=separations.__getitem__)
    states = states_at(captured, layer)
    directions = _directions(states[train], items["emotion"][train], names)
    if (broken := ~np.isfinite(directions).all(axis=1)).any():
        raise InputError(
            f"{names[broken.argmax()]} has no direction: the model's states are not finite, or are the"
            " same with and without it"
        )
    facts = {"layer": layer, "emotions": names, "separation_by_layer": separations}
    return Result(_held_out(states, items, directions, names), {"directions": directions}, facts)


@staged(version=1)
def adopt_directions(
    work: Work, *, ready: Result, captured: Result, items: pd.DataFrame, target: str
) -> Result:
    """Directions that were made earlier, tested on this study's held-out texts."""
    names = ready.facts["emotions"]
    if target not in names:
        raise InputError(f"basis.file has no direction for {target}, only for {', '.join(names[:10])}")
    states = states_at(captured, ready.facts["layer"])
    return Result(_held_out(states, items, ready.arrays["directions"], names), ready.arrays, ready.facts)


def _directions(states: np.ndarray, labels: pd.Series, names: Sequence[str]) -> np.ndarray:
    classes, codes = np.unique(labels, return_inverse=True)
    return unit(label_contrasts(codes) @ states)[pd.Index(classes).get_indexer(names)]


def _sides(labels: pd.Series, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The texts that show a concept, and those that it is told from: its opposites, or else all others."""
    own, opposed = (labels == name).to_numpy(), (labels == opposite(name)).to_numpy()
    return own, opposed if opposed.any() else ~own


def _margins(
    states: np.ndarray, labels: pd.Series, fitted: np.ndarray, direction: np.ndarray, name: str
) -> np.ndarray:
    """Each text's projection, from the midpoint of the two sides' means among the `fitted` texts."""
    along = states @ direction
    return along - np.mean([along[fitted & side].mean() for side in _sides(labels, name)])


def _separation(states: np.ndarray, items: pd.DataFrame, name: str) -> float:
    """Cohen's d of the left-out margins. Accuracy would often be perfect at every layer, and choose none."""
    labels, margins = items["emotion"], np.zeros(len(items))
    for fold in items["fold"].unique():
        out = (items["fold"] == fold).to_numpy()
        (direction,) = _directions(states[~out], labels[~out], [name])
        margins[out] = _margins(states, labels, ~out, direction, name)[out]
    own, others = (margins[side] for side in _sides(labels, name))
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.nan_to_num((own.mean() - others.mean()) / np.sqrt((own.var() + others.var()) / 2)))


def _held_out(
    states: np.ndarray, items: pd.DataFrame, directions: np.ndarray, names: Sequence[str]
) -> pd.DataFrame:
    """Columns: direction, group, whether the text `shows` the concept, and whether it is classed `right`."""
    labels, train, tables = items["emotion"], (items["split"] == "train").to_numpy(), []
    for name, direction in zip(names, directions, strict=True):
        own, others = _sides(labels, name)
        if own.any():
            right = (_margins(states, labels, train, direction, name) > 0) == own
            table = pd.DataFrame({"direction": name, "group": items["group"], "shows": own, "right": right})
            tables.append(table[~train & (own | others)])
    return pd.concat(tables)
