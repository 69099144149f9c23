"""Sampling in left-padded batches, on the model's own cache and attention. It suits any architecture."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import DynamicCache

from stillface.models.batches import Arrays, free_on_gpu, run_batches
from stillface.models.budgets import sampling_rows
from stillface.models.caches import bytes_per_row, read_into
from stillface.models.network import Network
from stillface.models.replies import Request
from stillface.models.token_sampling import draw
from stillface.store import Work
from stillface.study.fields import Decoding

# Fills a row of tokens after its reply has ended.
UNUSED = -1


def rows_for(network: Network, requests: Sequence[Request], decoding: Decoding) -> int:
    """How many replies fit in memory together, if each runs to the cap."""
    longest = max(len(request.prompt) for request in requests) + decoding.max_new_tokens
    each = bytes_per_row(network, longest)
    return sampling_rows(len(requests), row_bytes=each, free_on_gpu=free_on_gpu(network))


def sample_plainly(
    network: Network,
    requests: Sequence[Request],
    decoding: Decoding,
    *,
    stop_ids: set[int],
    work: Work | None,
) -> list[list[int]]:
    """Each request's reply. A row leaves its batch when its reply ends."""

    def sample_batch(batch: list[int]) -> Arrays:
        tokens = np.full((len(batch), decoding.max_new_tokens), UNUSED)
        streams, live = [requests[row].generator() for row in batch], np.arange(len(batch))
        caps = np.array([requests[row].cap_under(decoding) for row in batch])
        prompts = [tuple(requests[row].prompt) for row in batch]
        distinct, cache = list(dict.fromkeys(prompts)), DynamicCache(config=network.config)
        mask, states = read_into(cache, network, distinct, known=[0] * len(distinct))
        # The cache's row for each live reply.
        places = [distinct.index(prompt) for prompt in prompts]
        for step in range(decoding.max_new_tokens):
            tokens[live, step] = draw(
                network.logits(states[places]), decoding, [streams[row] for row in live.tolist()]
            )
            going = ~np.isin(tokens[live, step], list(stop_ids)) & (step + 1 < caps[live])
            live, places = live[going], np.array(places)[going].tolist()
            if not places:
                break
            if places != list(range(len(mask))):
                cache.reorder_cache(mask.new_tensor(places))
                mask, places = mask[places], list(range(len(places)))
            ids, positions = mask.new_tensor(tokens[live, step, None]), mask.sum(dim=1, keepdim=True)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            states = network.forward(ids, mask=mask, positions=positions, cache=cache)[:, 0]
        return {"tokens": tokens, "rows": np.array(batch)}

    rows = rows_for(network, requests, decoding)
    order = sorted(range(len(requests)), key=lambda row: (-len(requests[row].prompt), requests[row].prompt))
    sampled = run_batches(
        [order[start : start + rows] for start in range(0, len(order), rows)], sample_batch, work
    )
    return [row[row != UNUSED].tolist() for row in sampled["tokens"][np.argsort(sampled["rows"])]]
