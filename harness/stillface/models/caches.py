"""Key-value caches for sampling: room reserved ahead, and earlier tokens reused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from stillface.models.batches import common_length
from stillface.models.network import Network


class ReservedLayer(DynamicLayer):  # type: ignore[misc]
    """Writes each token in place, where the stock layer copies the whole cache at every step."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.buffers: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if not self.buffers:
            self.lazy_initialization(keys, values)
            self.buffers = [self._reserve(new) for new in (keys, values)]
        for buffer, new in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, start : start + new.shape[2]] = new
        return self._expose(start + keys.shape[2])

    def reorder_cache(self, rows: Tensor) -> None:
        live = [states[rows.to(states.device)] for states in (self.keys, self.values)]
        self.buffers, self.is_initialized = [], False
        self.update(*live)

    def _reserve(self, like: Tensor) -> Tensor:
        return like.new_empty(*like.shape[:2], self.capacity, like.shape[3])

    def _expose(self, length: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self.buffers)
        return self.keys, self.values


def reserved_cache(network: Network, capacity: int) -> DynamicCache:
    cache = DynamicCache(config=network.config)
    cache.layers = [ReservedLayer(capacity) if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def attends_to_everything(network: Network) -> bool:
    """Whether masked gaps are harmless. A recurrent state decays over them, and a window counts them."""
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=network.config).layers)


def bytes_per_row(network: Network, tokens: int) -> int:
    """The memory that sampling needs for each sequence of this length."""
    config = network.config
    heads = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    attention = 2 * getattr(config, "num_key_value_heads", heads) * head_size * tokens * network.dtype.itemsize
    recurrent = getattr(config, "layer_types", None) or []
    recurrent = recurrent.count("linear_attention")
    state = recurrent and 4 * config.linear_num_value_heads * config.linear_key_head_dim * config.linear_value_head_dim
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
        return cls(ids, [(layer.keys[row][:, places], layer.values[row][:, places]) for layer in cache.layers])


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
        layer.update(*(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).transpose(1, 2) for rows in parts))
