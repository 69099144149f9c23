"""The host's side of paged sampling: which replies run, in which rows, and which pages are theirs.

A reply's length is not known beforehand, so more replies start than would fit at the cap. If pages run out,
the youngest are dropped and begin again later. A reply's tokens follow from its own seed, so none changes.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby

import numpy as np

from stillface.models import budgets, caches
from stillface.models.batches import free_on_gpu
from stillface.models.fast.paged.pool import IDLE, PAGE, PagedPool, pending_shape
from stillface.models.fast.prefixes import Prefix, attending_layers, read_prefixes
from stillface.models.network import Network
from stillface.models.replies import Request
from stillface.study.fields import Decoding

# Steps between two visits to the host. A row that ends waits for half as many, on average.
STEPS = 16
# Each dropped reply raises the share of the cap that is set aside for a new one by this factor.
CAUTION = 1.01
# Tokens of prompts that are read in one pass.
READ_TOKENS = 1024
NOBODY = -1


def rows_for(network: Network, requests: Sequence[Request], decoding: Decoding) -> int:
    """How many replies fit in memory together, at their expected length."""
    longest = max(len(request.prompt) for request in requests)
    each = caches.bytes_per_row(network, longest + int(budgets.EXPECTED_SHARE * decoding.max_new_tokens))
    each += 4 * math.prod(pending_shape(network))
    return budgets.sampling_rows(len(requests), row_bytes=each, free_on_gpu=free_on_gpu(network), paged=True)


class Scheduler:
    """Fills in the empty `replies`. After memory has run out `halved` times, the cache is halved as often."""

    def __init__(
        self,
        network: Network,
        decoding: Decoding,
        requests: Sequence[Request],
        replies: list[list[int]],
        *,
        stop_ids: Collection[int],
        rows: int,
        halved: int = 0,
    ) -> None:
        self.network, self.decoding, self.requests, self.replies = network, decoding, requests, replies
        self.stop_ids, self.rows, self.restarts = list(stop_ids), rows, 0
        self._waiting = self._prefixes({number for number, reply in enumerate(replies) if not reply})
        self._next = next(self._waiting, None)
        assert self._next is not None
        longest = max(len(request.prompt) + request.cap_under(decoding) for request in requests)
        pages = max(math.ceil(longest / PAGE), self._pages_that_fit(self._next[1], longest) >> halved)
        self.pool = PagedPool(
            network, decoding, self._next[1], stop_ids=stop_ids, rows=rows, pages=pages, longest=longest
        )
        # For each page, how many rows use it. Samples of one prompt share its whole pages.
        self._users = np.zeros(pages, np.int32)
        # For each row: its request, the number of its pages, their places, and what the pool's step reads.
        self._owners, self._held = np.full(self.pool.rows, NOBODY), np.zeros(self.pool.rows, int)
        self._tables = np.zeros((self.pool.rows, math.ceil(longest / PAGE)), np.int32)
        self._state = np.full((4, self.pool.rows), IDLE, np.int64)
        self._state[0] = 0
        # For each row, the pages that are set aside for it, whether or not it has taken them yet.
        self._expected = np.zeros(self.pool.rows, int)
        self._drafts: dict[int, list[int]] = {}
        self._dropped: set[int] = set()

    def run(self, report: Callable[[int], None]) -> None:
        """`report` is told, between visits to the GPU, how many tokens the unfinished replies have."""
        while not all(self.replies):
            self._admit()
            self._grow()
            self._advance(self._narrowest())
            report(sum(map(len, self._drafts.values())))

    @property
    def _live(self) -> np.ndarray:
        return np.flatnonzero(self._owners != NOBODY)

    def _pages_that_fit(self, like: Prefix, longest: int) -> int:
        sizes = [sum(tensor.nbytes for tensor in pair) for pair in like.layers]
        attends = attending_layers(self.network)
        kept = sum(size for size, does in zip(sizes, attends, strict=True) if does)
        token, state = kept // len(like.ids), sum(sizes) - kept + 4 * math.prod(pending_shape(self.network))
        # A group of prompts is held up to three times as it is read, and a step holds a few rows of logits.
        prompts = max(READ_TOKENS, *(len(request.prompt) for request in self.requests))
        beside = 3 * prompts * token + self.rows * (state + 6 * self.network.config.vocab_size)
        free = free_on_gpu(self.network)
        room = budgets.HOST_BUDGET if free is None else free - budgets.GPU_RESERVE - beside
        return min(self.rows * math.ceil(longest / PAGE), room // (PAGE * token))

    def _prefixes(self, numbers: set[int]) -> Iterator[tuple[int, Prefix]]:
        """These requests, each with all but its last token read. Padding would change a prompt's rounding."""
        asking: dict[tuple[int, ...], list[int]] = {}
        for number, request in enumerate(self.requests):
            asking.setdefault(tuple(request.prompt[:-1]), []).append(number)
        # Recurrent states are large, and wait beside the pool until they get a row.
        most = READ_TOKENS if all(attending_layers(self.network)) else budgets.PROMPTS_PER_READ["cuda"]
        for length, alike in groupby(sorted(asking, key=lambda prompt: (-len(prompt), prompt)), len):
            prompts, size = list(alike), max(1, min(READ_TOKENS // length, most, self.rows))
            for group in (prompts[start : start + size] for start in range(0, len(prompts), size)):
                if wanted := [
                    (n, at) for at, prompt in enumerate(group) for n in asking[prompt] if n in numbers
                ]:
                    prefixes = read_prefixes(self.network, group)
                    yield from ((number, prefixes[at]) for number, at in wanted)
                    prefixes.clear()

    def _admit(self) -> None:
        share = min(1, budgets.EXPECTED_SHARE * CAUTION**self.restarts)
        ids, shared = None, self._tables[0, :0]
        for row in np.flatnonzero(self._owners == NOBODY)[: self.rows - len(self._live)]:
            if self._next is None and self._dropped:
                self._waiting, self._dropped = self._prefixes(self._dropped), set()
                self._next = next(self._waiting)
            if self._next is None:
                return
            number, prefix = self._next
            request, length = self.requests[number], len(prefix.ids)
            cap = request.cap_under(self.decoding)
            shared = shared if prefix.ids == ids else shared[:0]
            expected = math.ceil((length + min(cap, max(STEPS, share * self.decoding.max_new_tokens))) / PAGE)
            promised = np.maximum(0, self._expected - self._held).sum()
            if expected - len(shared) > np.count_nonzero(self._users == 0) - promised:
                return
            self._owners[row], self._expected[row], self._drafts[number] = number, expected, []
            self._state[:, row] = request.prompt[-1], length, length + cap - 1, request.seed()
            self._tables[row, : len(shared)], self._held[row] = shared, len(shared)
            self._users[shared] += 1
            self._take_pages(np.array([row]), np.array([math.ceil(length / PAGE)]))
            self.pool.put(row, prefix, self._tables[row], start=PAGE * len(shared))
            ids, shared = prefix.ids, self._tables[row, : length // PAGE]
            # It is a view of its whole group's states, which must be free when the next group is read.
            self._next = prefix = None  # type: ignore[assignment]
            self._next = next(self._waiting, None)

    def _grow(self) -> None:
        """Give every row the pages that its next steps will write to."""
        while True:
            live = self._live
            _, positions, lasts, _ = self._state[:, live]
            needed = np.minimum(positions + STEPS - 1, lasts) // PAGE + 1
            if (needed - self._held[live]).sum() <= np.count_nonzero(self._users == 0):
                self._take_pages(live, needed)
                return
            youngest = min(live[::-1], key=lambda row: len(self._drafts[self._owners[row]]))
            self._dropped.add(int(self._owners[youngest]))
            self._release(youngest)
            self.restarts += 1

    def _take_pages(self, rows: np.ndarray, counts: np.ndarray) -> None:
        """Bring each of these rows up to that many pages."""
        columns = np.arange(self._tables.shape[1])
        which, new = np.nonzero((columns >= self._held[rows, None]) & (columns < counts[:, None]))
        pages = np.flatnonzero(self._users == 0)[: len(new)]
        self._tables[rows[which], new], self._users[pages], self._held[rows] = pages, 1, counts

    def _release(self, row: int) -> None:
        self._users[self._tables[row, : self._held[row]]] -= 1
        del self._drafts[self._owners[row]]
        self._owners[row], self._held[row], self._expected[row], self._state[1, row] = NOBODY, 0, 0, IDLE

    def _narrowest(self) -> int:
        """The least width that holds the running replies, once those beyond it have moved into its gaps."""
        live = self._live
        width = next(width for width in self.pool.widths if width >= len(live))
        if len(beyond := live[live >= width]):
            gaps = np.flatnonzero(self._owners == NOBODY)[: len(beyond)]
            self.pool.move(beyond, gaps)
            for by_row in (self._owners, self._held, self._expected, self._tables, self._state.T):
                by_row[gaps], by_row[beyond] = by_row[beyond], by_row[gaps]
        return width

    def _advance(self, width: int) -> None:
        live = self._live
        left = self._state[2, live] - self._state[1, live] + 1
        steps = min(STEPS, left.max())
        drawn = self.pool.run(self._state, self._tables, width=width, steps=steps)[live]
        ends = np.isin(drawn, [-1, *self.stop_ids]) | (np.arange(1, steps + 1) == left[:, None])
        finished = ends.any(axis=1)
        counts = np.where(finished, ends.argmax(axis=1) + 1, steps)
        if (drawn[np.arange(len(live)), counts - 1] < 0).any():
            raise FloatingPointError("the model's logits are not finite")
        self._state[0, live] = drawn[:, -1].clip(min=0)
        self._state[1, live] += steps
        for number, tokens, count in zip(
            self._owners[live].tolist(), drawn.tolist(), counts.tolist(), strict=True
        ):
            self._drafts[number] += tokens[:count]
        for row in live[finished]:
            self.replies[self._owners[row]] = self._drafts[self._owners[row]]
            self._release(row)
