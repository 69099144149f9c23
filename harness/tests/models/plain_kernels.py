"""The Triton kernels' definitions in plain torch. They are the oracle on a GPU, and stand in on a CPU."""

import numpy as np
import torch

from stillface.models import token_sampling


def attend(query, key, value, *, cache, tables, positions, scaling, window, softcap):
    page, mixed = cache.shape[3], []
    for row, position in enumerate(positions[: len(query)].tolist()):
        keys, values = key[row, :, None], value[row, :, None]
        if position >= 0:
            cache[:, tables[row, position // page], :, position % page] = torch.stack([key[row], value[row]])
            stored = cache[:, tables[row, : position // page + 1].long()].transpose(1, 2).flatten(2, 3)
            keys, values = stored[:, :, : position + 1][:, :, -(window or position + 1) :]
        scores = query[row].unflatten(0, (len(keys), -1)).float() @ keys.float().mT * scaling
        scores = torch.tanh(scores / softcap) * softcap if softcap else scores
        mixed.append((scores.softmax(dim=-1) @ values.float()).flatten(0, 1))
    return torch.stack(mixed).to(query.dtype)


narrow_product = torch.nn.functional.linear


def recur(mixed, rates, strengths, *, log_scales, rate_biases, state, pending, positions):
    """It writes the state at every step, so nothing is ever pending."""
    rows, heads, key_size, value_size = state.shape
    live = (positions[:rows] >= 0)[:, None, None, None]
    units = torch.nn.functional.normalize(
        mixed[:, : -heads * value_size].float().view(rows, 2, -1, key_size), dim=3
    )
    query, key = units.repeat_interleave(heads // units.shape[2], dim=2)[..., None].unbind(dim=1)
    value = mixed[:, -heads * value_size :].float().view(rows, heads, 1, -1)
    log_decay = -log_scales.float().exp() * torch.nn.functional.softplus(rates.float() + rate_biases)
    decayed = state.where(live, 0) * log_decay.exp()[:, :, None, None]
    updated = decayed + key * strengths.float().sigmoid()[:, :, None, None] * (value - key.mT @ decayed)
    state.copy_(updated.where(live, state))
    return (query.mT @ updated * key_size**-0.5)[:, :, 0].to(mixed.dtype)


def draw(logits, decoding, *, seeds, positions):
    pairs = zip(seeds.abs().tolist(), positions.abs().tolist(), strict=True)
    return seeds.new_tensor(
        token_sampling.draw(logits, decoding, [np.random.default_rng(pair) for pair in pairs])
    )
