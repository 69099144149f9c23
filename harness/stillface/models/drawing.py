"""Choosing the next token. Nothing comes from the checkpoint's generation config.

Top-p needs no sort: draw from the whole distribution, and keep the token if those more probable than it hold
less than `top_p` of the mass. Otherwise drop it and all that are less probable, and draw again.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stillface.study.fields import Decoding


def draw(logits: Tensor, decoding: Decoding, streams: Sequence[np.random.Generator]) -> Tensor:
    """One token for each row of [row, vocabulary] logits, each from that row's own random stream."""
    if decoding.temperature == 0:
        largest, tokens = logits.max(dim=-1)
        _require_finite(largest)
        return tokens
    scaled = logits.float() / decoding.temperature
    if 0 < decoding.top_k < scaled.shape[1]:
        scaled.masked_fill_(scaled < scaled.topk(decoding.top_k).values[:, -1:], -torch.inf)
    weights = scaled.softmax(dim=-1)
    tokens = torch.empty(len(weights), dtype=torch.long, device=weights.device)
    rows = torch.arange(len(weights), device=weights.device)
    while len(rows):
        drawn = _invert(weights, [streams[row].random() for row in rows.tolist()])
        tokens[rows] = drawn[:, 0]
        if decoding.top_p == 1:
            break
        weights = (weights - weights.gather(1, drawn)).sign_().relu_().mul_(weights)
        rejected = weights.sum(dim=-1) >= decoding.top_p
        rows, weights = rows[rejected], weights[rejected]
    return tokens


def _require_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise FloatingPointError("the model's logits are not finite")


def _invert(weights: Tensor, uniforms: list[float]) -> Tensor:
    cumulative = weights.cumsum(dim=-1)
    _require_finite(cumulative[:, -1])
    # In (0, total], so that a token of no weight is never drawn.
    targets = (1 - torch.tensor(uniforms, dtype=torch.float64)).float().to(weights.device)[:, None]
    return torch.searchsorted(cumulative, targets * cumulative[:, -1:])
