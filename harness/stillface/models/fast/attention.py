"""Attention kernels of our own, plugged into transformers' model classes.

`GROUPED` is two matrix products in which the queries that share a key head go together, and no key is copied.
On a CPU, at these lengths, it takes half the time of the fused kernel. On a GPU its gradients repeat exactly,
which the fused kernel's do not. `GIVEN` hands each layer to the function that the pass was given as `attend`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from stillface.models.fast.matmul import widened

GROUPED, GIVEN = "stillface_grouped", "stillface_given"


def grouped_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    scaling: float,
    dropout: float = 0.0,
    softcap: float | None = None,
    precise: bool = False,
    **_unused: Any,
) -> Tensor:
    """[row, head, token, size] in, and [row, token, head, size] out. `precise` scores in float32."""
    rows, heads, length, size = query.shape
    groups, dtype = key.shape[1], query.dtype
    query, key, value = widened(query), widened(key), widened(value)
    if precise:
        query, key = query.float(), key.float()
    scores = (query * scaling).reshape(rows, groups, -1, size) @ key.transpose(2, 3)
    scores = scores.view(rows, heads, length, -1)
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    if mask is not None:
        scores = scores + mask
    weights = torch.nn.functional.dropout(scores.softmax(dim=-1).to(value.dtype), dropout)
    mixed = weights.view(rows, groups, -1, key.shape[2]) @ value
    return mixed.to(dtype).view(rows, heads, length, -1).transpose(1, 2).contiguous()


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A boolean mask as the numbers that are added to attention scores."""
    return torch.full_like(visible, torch.finfo(dtype).min, dtype=dtype).masked_fill_(visible, 0)


def _grouped_mask(*, dtype: torch.dtype = torch.float32, **sizes: Any) -> Tensor:
    """transformers' own additive mask copies a number from the host, which a CUDA graph cannot record."""
    return additive(sdpa_mask(**sizes | {"allow_is_causal_skip": False}), dtype)


def _has_key_bias(module: Any) -> bool:
    """Such a bias, as Qwen2 has, can be so large that bfloat16 scores lose what tells the keys apart."""
    return module.k_proj.bias is not None


def _grouped(module: Any, *inputs: Any, **options: Any) -> tuple[Tensor, None]:
    return grouped_attention(*inputs, precise=_has_key_bias(module), **options), None


def _given(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    attend: Callable[..., Tensor],
    **options: Any,
) -> tuple[Tensor, None]:
    return attend(query, key, value, precise=_has_key_bias(module), block=module.layer_idx, **options), None


AttentionInterface.register(GROUPED, _grouped)
AttentionMaskInterface.register(GROUPED, _grouped_mask)
AttentionInterface.register(GIVEN, _given)
