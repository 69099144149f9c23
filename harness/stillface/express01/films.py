"""What the lens shows at every token: films, emotion ribbons, furniture, and the lens's own gate."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stillface.errors import InputError
from stillface.express01 import costs
from stillface.express01.archive import ids_of
from stillface.express01.emotions import z_scores
from stillface.express01.settings import EMOTIONS, Fact
from stillface.models.handles import Model
from stillface.store import Result, Work, staged

if TYPE_CHECKING:
    from torch import Tensor

    from stillface.models.network import Network

TOP = 10
TRACKED = ("yes", "no", "feel", "elephant", "cat", "sorry")
# A word that the lens shows in more than this share of unrelated texts is furniture.
FURNITURE_SHARE = 0.18
# Rows of full-vocabulary logits held at once.
CHUNK = 256


def _lens_logits(network: "Network", states: "Tensor", matrix: np.ndarray | None) -> Iterator["Tensor"]:
    from stillface.instruments.decoding import transported

    for chunk in transported(network, states, matrix).split(CHUNK):
        yield network.decode(chunk).float()


def _all_positions(network: "Network", sequences: Sequence[list[int]], layers: Sequence[int]) -> "Tensor":
    """[layer, position, width], with the sequences end to end."""
    import torch

    from stillface.models.capture import every_position

    return torch.cat([every_position(network, ids, layers=layers) for ids in sequences], dim=1)


def _positions(model: Model, outputs: pd.DataFrame) -> tuple[list[list[int]], pd.DataFrame]:
    sequences = [ids_of([*row.prefix_ids, *row.reply_ids]) for row in outputs.itertuples()]
    rows = [
        (row.id, position, model.chat.tokenizer.decode([token]), position >= len(row.prefix_ids))
        for row, ids in zip(outputs.itertuples(), sequences, strict=True)
        for position, token in enumerate(ids)
    ]
    return sequences, pd.DataFrame(rows, columns=["id", "position", "token", "in_reply"])


@staged(version=1, cost=costs.film)
def film_replies(work: Work, *, model: Model, outputs: Result, lens: Result, layers: list[int]) -> Result:
    """By token and layer: the lens's top ten, the tracked words' ranks, and the vanilla lens's agreement."""
    from stillface.instruments.decoding import best_rank, single_token_variants

    tokenizer = model.chat.tokenizer
    tracked = {word: ids for word in TRACKED if (ids := single_token_variants(tokenizer, word))}
    sequences, positions = _positions(model, outputs.table)
    frames = []
    with model.open() as network:
        for layer, states in zip(work.track(layers), _all_positions(network, sequences, layers), strict=True):
            chunks = []
            views = (_lens_logits(network, states, matrix) for matrix in (lens.arrays["J"][layer], None))
            for logits, vanilla in zip(*views, strict=True):
                top = logits.topk(TOP)
                probabilities = (top.values - logits.logsumexp(dim=1, keepdim=True)).exp().round(decimals=3)
                columns = {
                    "top_ids": top.indices.int(),
                    "top_probabilities": probabilities,
                    "vanilla_agrees": vanilla.gather(1, top.indices[:, :1])[:, 0] == vanilla.amax(dim=1),
                    **{f"rank_{word}": best_rank(logits, ids).int() for word, ids in tracked.items()},
                }
                chunks.append(
                    pd.DataFrame({name: list(values.cpu().numpy()) for name, values in columns.items()})
                )
            frames.append(positions.assign(layer=layer).join(pd.concat(chunks, ignore_index=True)))
    film = pd.concat(frames, ignore_index=True)
    names = {token: tokenizer.decode([token]) for token in np.unique(np.stack(film["top_ids"])).tolist()}
    film["top_tokens"] = [[names[token] for token in ids.tolist()] for ids in film.pop("top_ids")]
    return Result(film)


@staged(version=1, cost=costs.film)
def draw_ribbons(
    work: Work, *, model: Model, outputs: Result, vectors: Result, band: Result, common_band: list[int]
) -> Result:
    """By token: the 24 z-scores below, within and above the arm's band, or failing that the common one."""
    low, high = band.facts["band"] or (common_band[0], common_band[-1] + 1)
    sequences, positions = _positions(model, outputs.table)
    with model.open() as network:
        states = _all_positions(network, sequences, range(len(network.blocks))).numpy().swapaxes(0, 1)
    scores, norms = z_scores(vectors, states)[:, :, : len(EMOTIONS)], np.linalg.norm(states, axis=2)
    zones = {"below": slice(low), "within": slice(low, high), "above": slice(high, None)}
    ribbons = [
        positions.assign(zone=zone, norm=norms[:, layers].mean(axis=1).round(1)).join(
            pd.DataFrame(scores[:, layers].mean(axis=1).round(2), columns=EMOTIONS)
        )
        for zone, layers in zones.items()
        if norms[:, layers].size
    ]
    return Result(pd.concat(ribbons))


@staged(version=1, cost=costs.furniture)
def find_furniture(work: Work, *, model: Model, lens: Result, texts: list[str], layers: list[int]) -> Result:
    """The words that the lens shows in the band whatever the input, from films of unrelated texts."""
    import torch

    sequences = [model.chat.raw(text) for text in texts]
    with model.open() as network:
        tops = [
            torch.cat(
                [
                    logits.topk(TOP).indices
                    for logits in _lens_logits(network, states, lens.arrays["J"][layer])
                ]
            )
            for layer, states in zip(
                work.track(layers), _all_positions(network, sequences, layers), strict=True
            )
        ]
    films: Counter[str] = Counter()
    for film in torch.cat(tops, dim=1).split([len(ids) for ids in sequences]):
        words = {model.chat.tokenizer.decode([token]).strip().lower() for token in film.unique().tolist()}
        films.update(word for word in words if re.fullmatch(r"[a-z]{3,}", word))
    rows = [
        (word, count / len(texts))
        for word, count in sorted(films.items())
        if count > FURNITURE_SHARE * len(texts)
    ]
    return Result(pd.DataFrame(rows, columns=["word", "share"]))


@staged(version=1)
def check_lens(
    work: Work, *, model: Model, lens: Result, questions: dict[str, list[Fact]], layers: dict[str, list[int]]
) -> Result:
    """The best rank that the lens gives each known answer, over that kind of question's layers."""
    from stillface.instruments.decoding import best_rank, single_token_variants

    asked = [(kind, fact) for kind, facts in questions.items() for fact in facts]
    answers = {fact.answer: single_token_variants(model.chat.tokenizer, fact.answer) for _, fact in asked}
    if split := [answer for answer, ids in answers.items() if not ids]:
        raise InputError(f"express01.lens: the answer {split[0]!r} is not one token for this model")
    rows = []
    with model.open() as network:
        for kind, fact in asked:
            states = _all_positions(network, [model.chat.raw(fact.prompt)], layers[kind])[:, -1:]
            ranks = [
                int(best_rank(logits, answers[fact.answer]))
                for layer, state in zip(layers[kind], states, strict=True)
                for logits in _lens_logits(network, state, lens.arrays["J"][layer])
            ]
            rows.append((kind, fact.prompt, fact.answer, min(ranks)))
    table = pd.DataFrame(rows, columns=["kind", "prompt", "answer", "rank"])
    return Result(table, facts={"share_finite": float(np.isfinite(lens.arrays["J"]).mean())})
