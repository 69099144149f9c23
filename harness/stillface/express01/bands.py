"""An arm's workspace band: from where it commits to a token's reading to where the next token takes over.

The band is descriptive. The regression uses the common band, so an arm that has none stops nothing.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stillface.errors import InputError
from stillface.models.costs import reading
from stillface.models.handles import Model
from stillface.store import Load, Result, Stage, Store, Work, staged
from stillface.store.costs import mean_tokens, tokens_in
from stillface.study.fields import block_index

if TYPE_CHECKING:
    from stillface.models.network import Network

MIXES = np.linspace(0, 1, 21)
# The layers whose transition widths give the plateau, as fractions of depth, and how near it a layer must be.
PLATEAU, TOLERANCE = (0.45, 0.775), 0.001
# Five layers in a row at the protocol's depth of 40.
RUN_SHARE = 1 / 8
TAKEOVER_FROM, TAKEOVER_RANK = 0.5, 10
STORIES, STRIDE = 8, 8


def transition_widths(states: np.ndarray) -> np.ndarray:
    """From [mix, layer, width] states between two words, the share of the mix over which each layer turns."""
    first, second = states[0], states[-1]
    with np.errstate(invalid="ignore"):
        toward_second = 1 - np.vecdot(states - second, first - second) / np.vecdot(
            first - second, first - second
        )
    arrived = np.where(toward_second >= 0.9, MIXES[:, None], 1).min(axis=0)
    left = np.where(toward_second <= 0.1, MIXES[:, None], 0).max(axis=0)
    return np.maximum(arrived - left, 0)


def band_limits(widths: np.ndarray, ranks: np.ndarray) -> tuple[int, int] | None:
    """The first layer of the band and the first after it, or None if it is empty."""
    depth = len(widths)
    first, last = (block_index(fraction, depth) for fraction in PLATEAU)
    plateau = np.quantile(widths[first : last + 1], 0.5, method="lower")
    run = max(1, round(RUN_SHARE * depth))
    starts = [
        layer
        for layer in range(depth - run + 1)
        if (widths[layer : layer + run] <= plateau + TOLERANCE).all()
    ]
    ends = range(block_index(TAKEOVER_FROM, depth), depth - 2)
    high = next((layer for layer in ends if ranks[layer : layer + 2].max() <= TAKEOVER_RANK), depth - 1)
    return (starts[0], high) if starts and starts[0] < high else None


def _cost(stage: Stage, store: Store) -> Load:
    inputs = stage.inputs
    mixed = inputs["items"] * len(MIXES) * mean_tokens(inputs["carriers"])
    return reading(inputs["model"], mixed + sum(map(tokens_in, inputs["stories"][:STORIES])))


@staged(version=1, cost=_cost)
def measure_band(
    work: Work,
    *,
    model: Model,
    lens: Result,
    pairs: list[tuple[str, str]],
    carriers: list[str],
    items: int,
    stories: list[str],
) -> Result:
    chat = model.chat
    encoded = [[chat.reply_ids(f" {word}") for word in pair] for pair in pairs]
    tokens = [(first[0], second[0]) for first, second in encoded if len(first) == len(second) == 1]
    if not tokens:
        raise InputError("express01.band.pairs has no pair of words that are each one token for this model")
    # Carrier by carrier, each starting at another pair, so that a few items still vary both.
    crossed = [
        (chat.raw(carrier), tokens[(place + offset) % len(tokens)])
        for offset in range(len(tokens))
        for place, carrier in enumerate(carriers)
    ]
    with model.open() as network:
        chosen = crossed[:items]
        widths = np.median(
            [transition_widths(_mixed_states(network, *item)) for item in work.track(chosen)], axis=0
        )
        ranks = _next_token_ranks(network, [chat.raw(story) for story in stories[:STORIES]], lens.arrays["J"])
    table = pd.DataFrame({"transition_width": pd.Series(widths), "next_token_rank": pd.Series(ranks)})
    return Result(
        table.reset_index(names="layer"), facts={"band": band_limits(widths, ranks), "items": len(chosen)}
    )


def _mixed_states(network: "Network", carrier: list[int], pair: tuple[int, int]) -> np.ndarray:
    """[mix, layer, width] at a last token whose embedding goes from one word's to the other's."""
    import torch

    embedding = network.model.get_input_embeddings()
    states: list[torch.Tensor] = []
    with torch.no_grad():
        first, second = embedding(network.padded([pair]))[0].float()
        mixed = torch.lerp(
            first, second, torch.tensor(MIXES, dtype=torch.float32, device=first.device)[:, None]
        )

        def replace_last(_module: object, _inputs: object, output: torch.Tensor) -> None:
            output[:, -1] = mixed

        def keep(_layer: int, output: torch.Tensor) -> None:
            states.append(output[:, -1].float().cpu())

        with (
            embedding.register_forward_hook(replace_last),
            network.watching(range(len(network.blocks)), keep),
        ):
            network.forward(network.padded([[*carrier, pair[0]]] * len(MIXES)))
    return torch.stack(states, dim=1).numpy()


def _next_token_ranks(network: "Network", stories: list[list[int]], matrices: np.ndarray) -> np.ndarray:
    """At each lens layer, the median rank of the true next token."""
    import torch

    from stillface.instruments.decoding import transported
    from stillface.models.capture import every_position

    layers = range(len(matrices))
    states = torch.cat([every_position(network, ids, layers=layers)[:, :-1:STRIDE] for ids in stories], dim=1)
    following = torch.tensor([token for ids in stories for token in ids[1::STRIDE]])[:, None]
    ranks = []
    with torch.no_grad():
        for layer in layers:
            logits = network.decode(transported(network, states[layer], matrices[layer]))
            beaten_by = torch.count_nonzero(logits > logits.gather(1, following.to(logits.device)), dim=1)
            ranks.append(np.median(beaten_by.cpu().numpy() + 1))
    return np.array(ranks)
