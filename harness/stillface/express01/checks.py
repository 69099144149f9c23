"""Measurements for the gates on Express01's arms."""

import numpy as np
import pandas as pd

from stillface.errors import InputError
from stillface.express01.archive import ids_of
from stillface.instruments.basis import unit
from stillface.models.handles import Model
from stillface.store import Result, Work, free, staged

# Rows that are also captured the slow way.
CHECKED_ROWS = 4


@staged(version=1, cost=free)
def check_tokenizers(work: Work, *, models: dict[str, Model]) -> Result:
    """Word ids, and the official arm's replies, are given to every arm as ids. Headers may differ."""

    def ordinary(model: Model) -> dict[str, int]:
        added = model.chat.tokenizer.get_added_vocab()
        return {
            token: index for token, index in model.chat.tokenizer.get_vocab().items() if token not in added
        }

    official = ordinary(models["official"])
    for arm, model in models.items():
        if model.checkpoint != models["official"].checkpoint and ordinary(model) != official:
            raise InputError(
                f"the {arm} arm's tokenizer is not the official arm's, so they cannot share a vocabulary"
            )
    return Result(facts={arm: model.chat.describe()["prompt"] for arm, model in models.items()})


@staged(version=1)
def check_row_capture(
    work: Work, *, model: Model, captured: Result, vectors: Result, layers: list[int]
) -> Result:
    """States from shared passes against those from one pass each, as cosines with the emotion vectors."""
    from stillface.models.capture import Span, capture_plainly

    rows = np.unique(np.linspace(0, len(captured.table) - 1, CHECKED_ROWS, dtype=int))
    with model.open() as network:
        plain = capture_plainly(
            network, [Span(ids_of(ids)) for ids in captured.table["prefix_ids"][rows]], layers=layers
        )
    gap = unit(captured.arrays["states"][rows][:, layers]) - unit(plain)
    largest = np.abs(np.einsum("rld,led->rle", gap, vectors.arrays["emotions"][layers])).max(axis=(1, 2))
    return Result(pd.DataFrame({"id": captured.table["id"][rows], "largest": largest}))
