"""What a model keeps of the tokens that it has read, and reading on from there."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from stillface.models.batches import TOKENS_PER_PASS, common_length
from stillface.models.network import Network

# For each block: keys and values as [head, token, size], or a recurrent block's window and state.
Layers = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Prefix:
    """Tokens that have been through the model."""

    ids: Sequence[int]
    layers: Layers


def read_header(network: Network, ids: Sequence[int]) -> DynamicCache | None:
    """The cache of one sequence, or None for an empty one."""
    if not ids:
        return None
    cache = DynamicCache(config=network.config)
    network.forward(network.padded([ids]), cache=cache)
    return cache


def continue_from(network: Network, header: DynamicCache | None, ids: Tensor, *, start: int) -> Tensor:
    """Run right-padded rows that all follow one header of `start` tokens, whose cache is used up."""
    if header is None:
        return network.forward(ids)
    header.reorder_cache(ids.new_zeros(len(ids)))
    positions = torch.arange(start, start + ids.shape[1], device=ids.device).expand_as(ids)
    return network.forward(ids, positions=positions, cache=header)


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


def bytes_per_row(network: Network, tokens: int) -> int:
    """The memory that sampling needs for each sequence of this length."""
    config = network.config
    if not network.is_known:
        # Twice, since a stock cache is copied at each step. A draw holds four float rows.
        first, second = (_cache_bytes(network, length) for length in (2, 4))
        return 2 * (first + (second - first) * tokens // 2) + 16 * config.vocab_size
    heads, head_size = config.num_attention_heads, network.head_size
    attention = (
        2 * getattr(config, "num_key_value_heads", heads) * head_size * tokens * network.dtype.itemsize
    )
    recurrent = (getattr(config, "layer_types", None) or []).count("linear_attention")
    state = (
        recurrent
        and 4 * config.linear_num_value_heads * config.linear_key_head_dim * config.linear_value_head_dim
    )
    # One layer's cache may be copied.
    return (len(network.blocks) - recurrent + 1) * attention + recurrent * state + 16 * config.vocab_size


@torch.no_grad()
def _cache_bytes(network: Network, tokens: int) -> int:
    """Measured, since layers may share keys, compress them or differ in width."""
    cache = read_header(network, [0] * tokens)
    held = tree_leaves([vars(layer) for layer in cache.layers] if cache else [])
    return sum(part.nbytes for part in held if isinstance(part, Tensor))


def read_into(
    cache: DynamicCache, network: Network, rows: Sequence[Sequence[int]], *, known: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Read each row after its `known` tokens, which the cache holds. Gives the mask and the last states."""
    rests = [row[length:] for row, length in zip(rows, known, strict=True)]
    ids, past = network.padded(rests, left=True), network.padded([[1] * length for length in known])
    mask = torch.cat([past, network.padded([[1] * len(rest) for rest in rests], left=True)], dim=1)
    positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
    # A few columns at a time, which bounds the memory that activations take.
    step = max(16, TOKENS_PER_PASS[network.device.type] // len(rows))
    for start in range(past.shape[1], mask.shape[1], step):
        columns = slice(start, start + step)
        part = ids[:, start - past.shape[1] :][:, :step]
        states = network.forward(
            part, mask=mask[:, : columns.stop], positions=positions[:, columns], cache=cache
        )
    return mask, states[:, -1]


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
