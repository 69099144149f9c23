"""Sampling in a pool of rows. A distinct prompt is read once, and a finished row takes the next request.

A model on one GPU is sampled by `paged`, and any other by `pool`.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from stillface.models.batches import header_length, is_out_of_memory
from stillface.models.budgets import PROMPTS_PER_READ
from stillface.models.fast import kernels
from stillface.models.fast.paged import pool as paged_pool
from stillface.models.fast.paged import scheduler
from stillface.models.fast.pool import Pool, keeps_its_shape
from stillface.models.fast.prefixes import Prefix, attends_to_everything, read_prefixes
from stillface.models.fast.progress import Draft, Progress
from stillface.models.network import Network
from stillface.models.plain_sampling import rows_for
from stillface.models.replies import Request
from stillface.models.token_sampling import draw
from stillface.store import Work
from stillface.study.fields import Decoding

# Dropping rows copies the cache, so it waits until this share has finished.
FINISHED_SHARE = 1 / 8
# A GPU's checkpoint holds only finished replies, and is cheap. Elsewhere it holds the cache too.
CHECKPOINT_SECONDS = {"cpu": 45, "mps": 45, "cuda": 10}


class PooledSampler:
    """With `remember`, each call keeps its conversations' caches for the next call's turns.

    A GPU reads them again instead: that takes it seconds, and lets a resumed run round in the same way.
    """

    def __init__(
        self, network: Network, decoding: Decoding, *, stop_ids: set[int], remember: bool = False
    ) -> None:
        self.network, self.decoding, self.stop_ids = network, decoding, stop_ids
        self._fixed_shape = keeps_its_shape(network)
        self._paged = paged_pool.suits(network)
        self._reuses = attends_to_everything(network) and not (self._fixed_shape or self._paged)
        self._remembers = remember and self._reuses
        self._progress, self._calls, self._checkpoint = Progress(), 0, ""
        self._saved_at = time.monotonic()

    def sample(self, requests: Sequence[Request], *, work: Work | None = None) -> list[list[int]]:
        """Each reply's ids. They end in a stop token unless the reply hit the cap."""
        if work and not self._calls:
            self._checkpoint = f"{work.series()}-sampling"
            if saved := work.restore(self._checkpoint):
                self._progress = Progress.restored(saved, self.network)
        progress, self._calls = self._progress, self._calls + 1
        if self._calls > len(progress.calls):
            self._begin(requests)
        replies = progress.calls[self._calls - 1]
        with kernels.fused(self.network):
            while not all(replies):
                self._attempt(requests, work)
        if work:
            work.facts.setdefault("batch_sizes", []).append(progress.rows[self._calls - 1])
            if progress.halved:
                work.facts["batches_halved"] = progress.halved
        return [list(reply) for reply in replies]

    def _begin(self, requests: Sequence[Request]) -> None:
        progress, prompts = self._progress, [request.prompt for request in requests]
        progress.calls.append([[] for _ in requests])
        count_rows = scheduler.rows_for if self._paged else rows_for
        progress.rows.append(count_rows(self.network, requests, self.decoding))
        progress.known, progress.learned, progress.slots, progress.pool = progress.learned, [], [], []
        header = header_length(prompts, limit=min(map(len, prompts)) - 2)
        if self._reuses and header and not progress.known:
            progress.known = read_prefixes(self.network, [prompts[0][:header]])

    def _longest(self, requests: Sequence[Request]) -> int:
        return max(len(request.prompt) for request in requests) + self.decoding.max_new_tokens

    def _attempt(self, requests: Sequence[Request], work: Work | None) -> None:
        """Finish the call, or run out of memory and leave it to half as many rows."""
        progress = self._progress
        try:
            (self._decode_in_pages if self._paged else self._decode)(requests, work)
        except RuntimeError as error:
            if progress.rows[-1] == 1 or not is_out_of_memory(error):
                raise
            progress.rows[-1] //= 2
            progress.halved += 1
        finally:
            progress.slots, progress.pool = [], []

    def _waiting(self, requests: Sequence[Request], numbers: set[int]) -> Iterator[tuple[int, Prefix]]:
        """These requests, each with all but its last token read. The groups are the same on resuming."""
        asking: dict[tuple[int, ...], list[int]] = {}
        for number, request in enumerate(requests):
            asking.setdefault(tuple(request.prompt[:-1]), []).append(number)
        prompts = sorted(asking, key=lambda prompt: (-len(prompt), prompt))
        size = min(PROMPTS_PER_READ[self.network.device.type], self._progress.rows[-1])
        for group in (prompts[start : start + size] for start in range(0, len(prompts), size)):
            if wanted := [
                (n, place) for place, prompt in enumerate(group) for n in asking[prompt] if n in numbers
            ]:
                prefixes = read_prefixes(self.network, group, self._progress.known)
                yield from ((number, prefixes[place]) for number, place in wanted)
                prefixes.clear()

    def _decode_in_pages(self, requests: Sequence[Request], work: Work | None) -> None:
        progress = self._progress
        with paged_pool.unsplit_products():
            scheduler.Scheduler(
                self.network,
                self.decoding,
                requests,
                progress.calls[-1],
                stop_ids=self.stop_ids,
                rows=progress.rows[-1],
                halved=progress.halved,
            ).run(partial(self._report, work))

    def _decode(self, requests: Sequence[Request], work: Work | None) -> None:
        progress, replies = self._progress, self._progress.calls[-1]
        slots = progress.slots = progress.slots or [None] * progress.rows[-1]
        unfinished = {number for number, reply in enumerate(replies) if not reply}
        waiting = self._waiting(requests, unfinished - {slot.request for slot in slots if slot})
        pool = Pool(self.network, progress.pool) if progress.pool else None
        while not all(replies):
            while None in slots and (admitted := next(waiting, None)):
                place, (number, prefix) = slots.index(None), admitted
                pool = pool or Pool.empty(
                    self.network, prefix, rows=len(slots), longest=self._longest(requests)
                )
                pool.put(place, prefix)
                slots[place] = Draft(number, requests[number].generator())
                # It is a view of its whole group's cache, which must be free when the next group is read.
                del admitted, prefix
            assert pool is not None
            live = [place for place, slot in enumerate(slots) if slot]
            if not self._fixed_shape and len(live) <= (1 - FINISHED_SHARE) * len(slots):
                pool.keep(live)
                slots[:] = filter(None, slots)
            self._step(pool, requests)
            progress.pool = pool.layers
            self._report(work, sum(len(slot.reply) for slot in slots if slot))

    def _step(self, pool: Pool, requests: Sequence[Request]) -> None:
        slots, tokens, positions = self._progress.slots, [], []
        for slot in slots:
            prompt, reply = (requests[slot.request].prompt, slot.reply) if slot else ([0], [])
            tokens.append((reply or prompt)[-1])
            positions.append(len(prompt) + len(reply) - 1)
        logits = pool.step(tokens, positions)
        live = {place: slot for place, slot in enumerate(slots) if slot}
        logits = logits if len(live) == len(slots) else logits[list(live)]
        drawn = draw(logits, self.decoding, [draft.stream for draft in live.values()])
        for (place, draft), token in zip(live.items(), drawn, strict=True):
            draft.reply.append(token)
            if token in self.stop_ids or len(draft.reply) == requests[draft.request].cap_under(self.decoding):
                self._progress.calls[-1][draft.request], slots[place] = draft.reply, None
                if self._remembers:
                    read = [*requests[draft.request].prompt, *draft.reply[:-1]]
                    self._progress.learned.append(pool.take(place, read))

    def _report(self, work: Work | None, drafted_tokens: int) -> None:
        if work is None:
            return
        progress, replies = self._progress, self._progress.calls[-1]
        if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS[self.network.device.type]:
            work.save(self._checkpoint, progress.saved(with_drafts=not self._fixed_shape))
            self._saved_at = time.monotonic()
        work.progress(sum(map(bool, replies)) + drafted_tokens / self.decoding.max_new_tokens, len(replies))
