"""torch's flash attention over sequences of different lengths, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stillface.models.network import Network

# What the kernel accepts: Ampere or later, and heads of these sizes.
CAPABILITY, HEAD_SIZES = (8, 0), range(8, 257, 8)


def suits(network: Network) -> bool:
    """Whether the kernel supports this model's device, dtype and head size."""
    if network.device.type != "cuda" or network.dtype != torch.bfloat16:
        return False
    recent = all(torch.cuda.get_device_capability(n) >= CAPABILITY for n in range(torch.cuda.device_count()))
    return recent and network.head_size in HEAD_SIZES


@dataclass(frozen=True)
class Bounds:
    """Where each sequence starts, and where the last one ends."""

    starts: Tensor
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int], device: torch.device) -> "Bounds":
        """For sequences of these lengths."""
        return cls(torch.tensor([0, *lengths], device=device).cumsum(0, dtype=torch.int32), max(lengths))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Bounds,
    keys: Bounds,
    *,
    scale: float,
    causal: bool = False,
    live: Tensor | None = None,
) -> Tensor:
    """[token, head, size] in and out. Causal queries are the last of their keys. `live` cuts keys short."""
    starts = (bounds.starts.to(query.device) for bounds in (queries, keys))
    return torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        *starts,
        queries.longest,
        keys.longest,
        0.0,
        causal,
        False,
        scale=scale,
        seqused_k=live,
    )[0]
