"""One batch's loss and gradients, in the fastest way that fits in memory.

On a GPU, batches are padded to a few shapes, and each shape's forward and backward pass replay as one graph.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from stillface.models.batches import is_out_of_memory
from stillface.models.fast import attention, graphs, kernels
from stillface.models.fast.memory import release_gpu
from stillface.models.network import Network
from stillface.models.scoring import IGNORED, Example, laid_out, log_probabilities, reply_log_probabilities

# The recurrence works in chunks of this many tokens anyway.
WIDTH_STEP = 64
# After memory has run out once, every third block is recomputed, and after twice all are.
RECOMPUTED_EVERY = (3, 1)
Batch = Sequence[Example]


class Gradients:
    """`oom_retries` counts how often memory ran out: first blocks are recomputed, then batches are halved.

    A GPU says when it is full, so there `checkpointing` waits until it is needed.
    """

    def __init__(
        self,
        network: Network,
        batches: Sequence[Batch],
        trained: Sequence[Tensor],
        *,
        checkpointing: bool,
        oom_retries: int = 0,
    ) -> None:
        self.network, self.batches, self.trained = network, batches, trained
        self.oom_retries = max(
            oom_retries, len(RECOMPUTED_EVERY) * (checkpointing and network.device.type != "cuda")
        )
        self._replays: dict[tuple[int, int], tuple[list[Tensor], graphs.Pass]] = {}
        self._can_record = graphs.can_record(network)
        for parameter in trained:
            parameter.grad = torch.zeros_like(parameter)

    @property
    def halvings(self) -> int:
        return max(0, self.oom_retries - len(RECOMPUTED_EVERY))

    def compute(self, batch: Batch, *, seed: int) -> Tensor:
        """The mean loss. Its gradient is left in the parameters, and `seed` decides the dropout."""
        while True:
            try:
                return self._attempt(batch, seed)
            except RuntimeError as error:
                exhausted = self.oom_retries >= len(RECOMPUTED_EVERY) and 2**self.halvings >= len(batch)
                if exhausted or not is_out_of_memory(error):
                    raise
            self.oom_retries += 1
            self._replays.clear()
            release_gpu()

    def _attempt(self, batch: Batch, seed: int) -> Tensor:
        network = self.network
        replays = self._can_record and not self.halvings
        with ExitStack() as stack:
            if not (replays and self._replays):
                stack.enter_context(kernels.fused(network))
                if network.is_known:
                    stack.enter_context(network.attending(attention.GROUPED))
                if self.oom_retries:
                    stack.enter_context(network.recomputing(every=RECOMPUTED_EVERY[: self.oom_retries][-1]))
                if replays:
                    self._record()
            torch._foreach_zero_([parameter.grad for parameter in self.trained])  # type: ignore[misc]
            torch.manual_seed(seed)
            return self._replay(batch) if replays else self._in_pieces(batch)

    def _in_pieces(self, batch: Batch) -> Tensor:
        size, tokens = math.ceil(len(batch) / 2**self.halvings), _reply_tokens(batch)
        losses = []
        for start in range(0, len(batch), size):
            # A block is recomputed after the pass has ended, when a tree's attention is no longer in place.
            scores = reply_log_probabilities(
                self.network, batch[start : start + size], share=not self.oom_retries
            )
            losses.append(_backward(scores, tokens))
        return torch.stack(losses).sum()

    def _record(self) -> None:
        # For each shape, the batch with most targets. The largest shape is first.
        fullest = {_shape(batch): batch for batch in sorted(self.batches, key=_reply_tokens)}
        shapes = sorted(fullest, key=math.prod, reverse=True)
        inputs = [
            [part.to(self.network.device) for part in laid_out(fullest[shape], width=shape[1])]
            for shape in shapes
        ]
        replays = graphs.recorded([partial(_padded_pass, self.network, *parts) for parts in inputs])
        self._replays = dict(zip(shapes, zip(inputs, replays, strict=True), strict=True))

    def _replay(self, batch: Batch) -> Tensor:
        inputs, replay = self._replays[_shape(batch)]
        parts = laid_out(batch, width=inputs[0].shape[1], targets=len(inputs[2]))
        for fixed, part in zip(inputs, parts, strict=True):
            fixed.copy_(part)
        return replay()


def _reply_tokens(batch: Batch) -> int:
    return sum(len(example.reply) for example in batch)


def _shape(batch: Batch) -> tuple[int, int]:
    return len(batch), math.ceil(max(example.tokens_read for example in batch) / WIDTH_STEP) * WIDTH_STEP


def _padded_pass(network: Network, ids: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    return _backward(log_probabilities(network, ids, places, targets), (targets != IGNORED).sum())


def _backward(scores: Tensor, tokens: Tensor | int) -> Tensor:
    loss = -scores.sum() / tokens
    loss.backward()
    return loss.detach()
