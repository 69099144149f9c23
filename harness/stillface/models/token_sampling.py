"""Choosing the next token. Nothing comes from the checkpoint's generation config.

Top-p needs no sort: draw from the whole distribution, and keep the token if those more probable than it hold
less than `top_p` of the mass. Otherwise drop it and all that are less probable, and draw again. A draw picks
a block of the vocabulary and then a token in it, so only two short rows reach the host.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stillface.study.fields import Decoding

# Near the square root of a large vocabulary.
BLOCK = 512
# A CPU takes this many at a time, which stay in its cache through all the steps.
CACHED_LOGITS = 1 << 20


def draw(logits: Tensor, decoding: Decoding, streams: Sequence[np.random.Generator]) -> list[int]:
    """One token for each row of [row, vocabulary] logits, each from that row's own random stream."""
    step = max(1, CACHED_LOGITS // logits.shape[1]) if logits.is_cpu else len(logits)
    parts = (slice(start, start + step) for start in range(0, len(logits), step))
    return [token for rows in parts for token in _draw(logits[rows], decoding, streams[rows])]


def _draw(logits: Tensor, decoding: Decoding, streams: Sequence[np.random.Generator]) -> list[int]:
    if decoding.temperature == 0:
        largest, best = logits.max(dim=-1)
        _finite(largest.float())
        return best.tolist()
    weights = _distribution(logits, decoding)
    blocks = _finite(weights.sum(dim=-1))
    tokens, rows = np.empty(len(weights), dtype=int), np.arange(len(weights))
    while len(rows):
        uniforms = np.array([streams[row].random(2) for row in rows.tolist()])
        block = _invert(blocks, uniforms[:, 0])
        inside = weights[np.arange(len(rows)), block].cpu().numpy()
        offset = _invert(inside, uniforms[:, 1])
        tokens[rows] = block * BLOCK + offset
        if decoding.top_p == 1:
            break
        drawn = torch.from_numpy(inside[np.arange(len(rows)), offset]).to(weights.device)
        weights.mul_(torch.gt(weights, drawn[:, None, None], out=torch.empty_like(weights)))
        blocks = weights.sum(dim=-1).cpu().numpy()
        rejected = np.flatnonzero(blocks.sum(axis=1, dtype=float) >= decoding.top_p)
        rows, weights, blocks = rows[rejected], weights[rejected], blocks[rejected]
    return tokens.tolist()


def _distribution(logits: Tensor, decoding: Decoding) -> Tensor:
    """[row, block, token]."""
    scaled = logits.to(torch.float32, copy=True)
    if decoding.temperature != 1:
        scaled /= decoding.temperature
    if 0 < decoding.top_k < scaled.shape[1]:
        scaled.masked_fill_(scaled < scaled.topk(decoding.top_k).values[:, -1:], -torch.inf)
    if spare := -scaled.shape[1] % BLOCK:
        scaled = torch.nn.functional.pad(scaled, (0, spare), value=-torch.inf)
    return scaled.softmax(dim=-1).unflatten(1, (-1, BLOCK))


def _finite(values: Tensor) -> np.ndarray:
    array = values.cpu().numpy()
    if not np.isfinite(array).all():
        raise FloatingPointError("the model's logits are not finite")
    return array


def _invert(weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    cumulative = weights.cumsum(axis=1, dtype=float)
    # In (0, total], so that an entry of no weight is never drawn.
    return (cumulative >= (1 - uniforms[:, None]) * cumulative[:, -1:]).argmax(axis=1)
