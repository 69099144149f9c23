"""One prompt's cache, cut out of a batch's, so that a pool can place it in any row.

This reaches into the layers of transformers' `DynamicCache`, and so holds only for the known families.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from stillface.models.batches import common_length
from stillface.models.caches import read_into
from stillface.models.network import Network

# For each block: keys and values as [head, token, size], or a recurrent block's window and state.
Layers = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Prefix:
    """Tokens that have been through the model."""

    ids: Sequence[int]
    layers: Layers


def attending_layers(network: Network) -> list[bool]:
    """For each block, whether it keeps keys and values, and not a recurrent state."""
    return [isinstance(layer, DynamicLayer) for layer in DynamicCache(config=network.config).layers]


def cache_of(network: Network, layers: Sequence[DynamicLayer | Sequence[Tensor]]) -> DynamicCache:
    """For each block, a cache layer of our own, or a recurrent block's window and state, used in place."""
    cache = DynamicCache(config=network.config)
    for block, given in enumerate(layers):
        if isinstance(given, DynamicLayer):
            cache.layers[block] = given
        else:
            # One row marks the layer as having a past. Then it is given our buffers.
            layer, (window, state) = cache.layers[block], given
            layer.update_conv_state(window[:1])
            layer.update_recurrent_state(state[:1])
            layer.conv_states[0], layer.recurrent_states[0] = window, state
    return cache


def attends_to_everything(network: Network) -> bool:
    """Whether masked gaps are harmless. A recurrent state decays over them, and a window counts them."""
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=network.config).layers)


def read_prefixes(
    network: Network, rows: Sequence[Sequence[int]], known: Sequence[Prefix] = ()
) -> list[Prefix]:
    """Each row, continued from the known prefix that covers most of it."""
    cache = DynamicCache(config=network.config)
    # The mask applies a window, so those layers too can keep every token.
    cache.layers = [DynamicLayer() if isinstance(layer, DynamicLayer) else layer for layer in cache.layers]
    matches = [_longest_known(row, known) for row in rows] if known else []
    for index, layer in enumerate(cache.layers if any(length for _, length in matches) else []):
        sides = (
            [prefix.layers[index][side][:, :n].transpose(0, 1) for prefix, n in matches] for side in (0, 1)
        )
        layer.update(
            *(torch.nn.utils.rnn.pad_sequence(side, batch_first=True).transpose(1, 2) for side in sides)
        )
    mask, _ = read_into(cache, network, rows, known=[length for _, length in matches] or [0] * len(rows))
    if mask.all():
        return [Prefix(ids, _row_of(cache, row, None)) for row, ids in enumerate(rows)]
    return [Prefix(ids, _row_of(cache, row, mask[row].nonzero()[:, 0])) for row, ids in enumerate(rows)]


def _longest_known(ids: Sequence[int], known: Sequence[Prefix]) -> tuple[Prefix, int]:
    """A token is always left, so that there is something to read."""
    return max(
        ((prefix, common_length(prefix.ids, ids[:-1])) for prefix in known), key=lambda match: match[1]
    )


def _row_of(cache: DynamicCache, row: int, columns: Tensor | None) -> Layers:
    def kept(tensor: Tensor) -> Tensor:
        return tensor[row] if columns is None else tensor[row].index_select(1, columns.to(tensor.device))

    return [
        (kept(layer.keys), kept(layer.values))
        if isinstance(layer, DynamicLayer)
        else (layer.conv_states[0][row], layer.recurrent_states[0][row])
        for layer in cache.layers
    ]
