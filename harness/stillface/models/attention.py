"""Attention as two grouped matrix products, plugged into transformers' own model classes.

On a CPU, at these lengths, it takes half the time of the fused kernel, forward and backward, because the
queries that share a key head go through one product and no key is copied.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from stillface.models.products import widened

GROUPED = "stillface_grouped"
# Those whose attention has no term beyond a scale, a mask and a soft cap. Others keep their own.
FAMILIES = {"gemma2", "gemma3_text", "llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5_text"}


def grouped_attention(
    _module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    scaling: float,
    dropout: float = 0.0,
    softcap: float | None = None,
    **_unused: Any,
) -> tuple[Tensor, None]:
    rows, heads, length, size = query.shape
    groups, dtype = key.shape[1], query.dtype
    query, key, value = widened(query), widened(key), widened(value)
    scores = (query * scaling).reshape(rows, groups, -1, size) @ key.transpose(2, 3)
    scores = scores.view(rows, heads, length, -1)
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    if mask is not None:
        scores = scores + mask
    weights = torch.nn.functional.dropout(scores.softmax(dim=-1), dropout)
    mixed = weights.view(rows, groups, -1, key.shape[2]) @ value
    return mixed.to(dtype).view(rows, heads, length, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(GROUPED, grouped_attention)
AttentionMaskInterface.register(GROUPED, eager_mask)
