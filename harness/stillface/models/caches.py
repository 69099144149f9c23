"""Key-value caches: room reserved ahead, and earlier tokens reused."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from stillface.models.batches import common_length
from stillface.models.network import Network

# The cache grows by this many tokens at a time: few copies and few shapes, and little of it unused.
GROWTH = {"cpu": 16, "mps": 64, "cuda": 64}


class ReservedLayer(DynamicLayer):  # type: ignore[misc]
    """Writes each token in place, where the stock layer copies the whole cache at every step.

    Attention sees the whole buffer, which is contiguous, and the causal mask hides what is unused.
    """

    keys: Tensor
    values: Tensor

    def __init__(self, growth: int) -> None:
        super().__init__()
        self.growth, self.length = growth, 0

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self.keys, self.values = keys[:, :, :0], values[:, :, :0]
        if extra := self.get_mask_sizes(keys.shape[2])[0] - self.keys.shape[2]:
            self.keys, self.values = (pad(buffer, (0, 0, 0, extra)) for buffer in (self.keys, self.values))
        start, self.length = self.length, self.length + keys.shape[2]
        self.keys[:, :, start : self.length] = keys
        self.values[:, :, start : self.length] = values
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.length

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return math.ceil((self.length + query_length) / self.growth) * self.growth, 0


def reserved_cache(network: Network) -> DynamicCache:
    cache = DynamicCache(config=network.config)
    growth = GROWTH[network.device.type]
    cache.layers = [ReservedLayer(growth) if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def read_header(network: Network, ids: Sequence[int]) -> DynamicCache | None:
    """The cache of one sequence, or None for an empty one."""
    if not ids:
        return None
    cache = DynamicCache(config=network.config)
    network.forward(network.padded([ids]), cache=cache)
    return cache


def continue_from(network: Network, header: DynamicCache | None, ids: Tensor, *, start: int) -> Tensor:
    """Run right-padded rows that all follow one header of `start` tokens, whose cache is used up."""
    if header is not None:
        header.reorder_cache(ids.new_zeros(len(ids)))
    positions = torch.arange(start, start + ids.shape[1], device=ids.device).expand_as(ids)
    return network.forward(ids, positions=positions, cache=header)


def attends_to_everything(network: Network) -> bool:
    """Whether masked gaps are harmless. A recurrent state decays over them, and a window counts them."""
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=network.config).layers)


def bytes_per_row(network: Network, tokens: int) -> int:
    """The memory that sampling needs for each sequence of this length."""
    config = network.config
    heads = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    attention = (
        2 * getattr(config, "num_key_value_heads", heads) * head_size * tokens * network.dtype.itemsize
    )
    recurrent = getattr(config, "layer_types", None) or []
    recurrent = recurrent.count("linear_attention")
    state = (
        recurrent
        and 4 * config.linear_num_value_heads * config.linear_key_head_dim * config.linear_value_head_dim
    )
    # Some attention kernels copy one layer's cache out to every head, and a draw holds four float rows.
    scratch = 2 * heads * head_size * tokens * network.dtype.itemsize + 16 * config.vocab_size
    return (len(network.blocks) - recurrent) * attention + recurrent * state + scratch


@dataclass(frozen=True)
class Prefix:
    """Tokens that have been through the model, with each layer's [head, token, size] keys and values."""

    ids: Sequence[int]
    layers: list[tuple[Tensor, Tensor]]

    @classmethod
    def taken_from(cls, cache: DynamicCache, row: int, mask: Tensor, ids: Sequence[int]) -> "Prefix":
        places = mask[row].nonzero()[: len(ids), 0].cpu()
        return cls(
            ids, [(layer.keys[row][:, places], layer.values[row][:, places]) for layer in cache.layers]
        )


def longest_known(prompt: Sequence[int], known: Sequence[Prefix]) -> tuple[Prefix | None, int]:
    """The prefix that covers most of a prompt. The last token is always left, to give the first logits."""
    matches = ((prefix, common_length(prefix.ids, prompt[:-1])) for prefix in known)
    return max(matches, key=lambda match: match[1], default=(None, 0))


def restore(cache: DynamicCache, matches: Sequence[tuple[Prefix | None, int]]) -> None:
    """Fill an empty cache with each row's known tokens, padded on the right."""
    for index, layer in enumerate(cache.layers):
        parts = [
            [prefix.layers[index][side][:, :length].transpose(0, 1) for prefix, length in matches if prefix]
            for side in (0, 1)
        ]
        layer.update(
            *(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).transpose(1, 2) for rows in parts)
        )
