"""The key-value cache: its size, and forward passes that continue from it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import DynamicCache

from stillface.models.batches import TOKENS_PER_PASS
from stillface.models.internals import tensors_in
from stillface.models.network import Network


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
    held = tensors_in([vars(layer) for layer in cache.layers] if cache else [])
    return sum(tensor.nbytes for tensor in held)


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
