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


def draw(logits, decoding, *, seeds, positions):
    pairs = zip(seeds.abs().tolist(), positions.abs().tolist(), strict=True)
    return seeds.new_tensor(
        token_sampling.draw(logits, decoding, [np.random.default_rng(pair) for pair in pairs])
    )
