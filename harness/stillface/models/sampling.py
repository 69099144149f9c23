"""Batched sampling. Each distinct prompt is read once, and finished rows leave the batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from stillface.models import caches
from stillface.models.batches import TOKENS_PER_PASS, Arrays, Plan, header_length, run_batches
from stillface.models.drawing import draw
from stillface.models.network import Network
from stillface.store import Work, digest
from stillface.study.fields import Decoding

# More rows than this are no faster.
MAX_ROWS = 128
# Off the GPU the budget is fixed, so that the plan, and so the numbers, do not depend on the machine.
HOST_BUDGET = 2 << 30
GPU_SHARE = 0.75
# Dropping rows copies the cache, so it waits until this share has finished.
FINISHED_SHARE = 1 / 8
UNUSED = -1


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    # Names the reply's own random stream, so that it does not depend on the rest of its batch.
    stream: object


class Sampler:
    """With `remember`, each call keeps its conversations' caches for the next call's turns."""

    def __init__(
        self, network: Network, decoding: Decoding, *, stop_ids: set[int], remember: bool = False
    ) -> None:
        self.network, self.decoding, self.stop_ids = network, decoding, stop_ids
        self._reuses = caches.attends_to_everything(network)
        self._remembers = remember and self._reuses
        self._known: list[caches.Prefix] = []
        self._learned: list[caches.Prefix] = []

    @torch.no_grad()
    def sample(self, requests: Sequence[Request], *, work: Work | None = None) -> list[list[int]]:
        """Each reply's ids. They end in a stop token unless the reply hit the cap."""
        if self._reuses and not self._known:
            self._read_header([request.prompt for request in requests])

        def sample_batch(rows: list[int]) -> Arrays:
            replies = self._generate([requests[row] for row in rows], work.progress if work else None)
            tokens = np.full((len(rows), self.decoding.max_new_tokens), UNUSED)
            for place, reply in enumerate(replies):
                tokens[place, : len(reply)] = reply
            return {"tokens": tokens, "rows": np.array(rows)}

        sampled = run_batches(self._plan(requests), sample_batch, work)
        self._known, self._learned = self._learned, []
        return [row[row != UNUSED].tolist() for row in sampled["tokens"][np.argsort(sampled["rows"])]]

    def _plan(self, requests: Sequence[Request]) -> Plan:
        order = sorted(
            range(len(requests)), key=lambda row: (-len(requests[row].prompt), requests[row].prompt)
        )
        longest = len(requests[order[0]].prompt) + self.decoding.max_new_tokens
        budget = HOST_BUDGET
        if self.network.device.type == "cuda":
            torch.cuda.empty_cache()
            budget = int(GPU_SHARE * torch.cuda.mem_get_info(self.network.device)[0])
        rows = min(MAX_ROWS, max(1, budget // caches.bytes_per_row(self.network, longest)))
        return [batch.tolist() for batch in np.array_split(order, math.ceil(len(order) / rows))]

    def _read_header(self, prompts: Sequence[Sequence[int]]) -> None:
        if length := header_length(prompts, limit=min(map(len, prompts)) - 1):
            header = prompts[0][:length]
            cache = caches.read_header(self.network, header)
            self._known = [caches.Prefix.taken_from(cache, 0, torch.ones(1, length), header)]

    def _prefill(self, prompts: Sequence[Sequence[int]]) -> tuple[DynamicCache, Tensor, Tensor]:
        """The cache, its mask, and the state that predicts each prompt's first reply token."""
        network = self.network
        matches = [caches.longest_known(prompt, self._known) for prompt in prompts]
        rests = [prompt[known:] for prompt, (_, known) in zip(prompts, matches, strict=True)]
        ids = network.padded(rests, left=True)
        past = network.padded([[1] * known for _, known in matches])
        mask = torch.cat([past, network.padded([[1] * len(rest) for rest in rests], left=True)], dim=1)
        cache = caches.reserved_cache(network)
        if past.shape[1]:
            caches.restore(cache, matches)
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
        # A few columns at a time, which bounds the memory that activations take.
        step = max(16, TOKENS_PER_PASS[network.device.type] // len(prompts))
        for start in range(past.shape[1], mask.shape[1], step):
            columns = slice(start, start + step)
            part = ids[:, start - past.shape[1] :][:, :step]
            states = network.forward(
                part, mask=mask[:, : columns.stop], positions=positions[:, columns], cache=cache
            )
        return cache, mask, states[:, -1]

    def _generate(
        self, requests: Sequence[Request], progress: Callable[[float, float], None] | None
    ) -> list[list[int]]:
        cap = self.decoding.max_new_tokens
        distinct = list(dict.fromkeys(tuple(request.prompt) for request in requests))
        cache, mask, states = self._prefill(distinct)
        if len(distinct) < len(requests):
            copies = mask.new_tensor([distinct.index(tuple(request.prompt)) for request in requests])
            cache.reorder_cache(copies)
            mask, states = mask[copies], states[copies.to(states.device)]
        streams = [np.random.default_rng(int(digest(request.stream), 16)) for request in requests]
        replies: list[list[int]] = [[] for _ in requests]
        rows = list(range(len(requests)))
        finished: set[int] = set()
        for step in range(1, cap + 1):
            tokens = draw(self.network.logits(states), self.decoding, [streams[row] for row in rows])
            for place, (row, token) in enumerate(zip(rows, tokens.tolist(), strict=True)):
                if row in finished:
                    continue
                replies[row].append(token)
                if token in self.stop_ids or step == cap:
                    finished.add(row)
                    if self._remembers:
                        read = [*requests[row].prompt, *replies[row][:-1]]
                        self._learned.append(caches.Prefix.taken_from(cache, place, mask, read))
            live = [place for place, row in enumerate(rows) if row not in finished]
            if not live:
                break
            tokens = tokens.to(mask.device)
            if len(live) <= (1 - FINISHED_SHARE) * len(rows):
                cache.reorder_cache(mask.new_tensor(live))
                rows, mask, tokens = [rows[place] for place in live], mask[live], tokens[live]
            positions = mask.sum(dim=1, keepdim=True)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            states = self.network.forward(tokens[:, None], mask=mask, positions=positions, cache=cache)[:, 0]
            if progress:
                progress(step, cap)
        return replies
