"""One batch's loss and gradients, with as little recomputation as memory allows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import cast

import torch
from torch import Tensor

from stillface.models import fast_paths
from stillface.models.batches import is_out_of_memory
from stillface.models.examples import IGNORED, Example, count_reply_tokens
from stillface.models.memory import release_gpu
from stillface.models.network import Network
from stillface.models.scoring import log_probabilities, reply_log_probabilities

# After memory has run out once, every third block is recomputed, and after twice all are.
RECOMPUTED_EVERY = (3, 1)
Batch = Sequence[Example]


class Gradients:
    """Computes the gradient of a batch's loss, and uses less memory each time that it runs out.

    `oom_retries` counts those times. The first two turn on gradient checkpointing, and later ones halve the
    batch. A GPU raises an error when it is full, so there `checkpointing` waits until it is needed.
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
        self.network, self.trained = network, trained
        self.oom_retries = max(
            oom_retries, len(RECOMPUTED_EVERY) * (checkpointing and network.device.type != "cuda")
        )
        self._graphs = fast_paths.training_graphs(network, batches, partial(_padded_pass, network))
        for parameter in trained:
            parameter.grad = torch.zeros_like(parameter)

    @property
    def halvings(self) -> int:
        """How many times each batch is split in two, to fit in memory."""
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
            if self._graphs:
                self._graphs.forget()
            release_gpu()

    def _attempt(self, batch: Batch, seed: int) -> Tensor:
        if self._graphs and not self.halvings:
            return self._graphs.run(batch, seed=seed, recording=self._passes, trained=self.trained)
        for parameter in self.trained:
            cast(Tensor, parameter.grad).zero_()
        with self._passes():
            torch.manual_seed(seed)
            return self._in_pieces(batch)

    @contextmanager
    def _passes(self) -> Iterator[None]:
        """How the model runs in a training pass."""
        with ExitStack() as stack:
            stack.enter_context(fast_paths.training_kernels(self.network))
            if self.oom_retries:
                stack.enter_context(self.network.recomputing(every=RECOMPUTED_EVERY[: self.oom_retries][-1]))
            yield

    def _in_pieces(self, batch: Batch) -> Tensor:
        size, tokens = math.ceil(len(batch) / 2**self.halvings), count_reply_tokens(batch)
        losses = []
        for start in range(0, len(batch), size):
            # A block is recomputed after the pass has ended, when a tree's attention is no longer in place.
            scores = reply_log_probabilities(
                self.network, batch[start : start + size], share=not self.oom_retries
            )
            losses.append(_backward(scores, tokens))
        return torch.stack(losses).sum()


def _padded_pass(network: Network, ids: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    return _backward(log_probabilities(network, ids, places, targets), (targets != IGNORED).sum())


def _backward(scores: Tensor, tokens: Tensor | int) -> Tensor:
    loss = -scores.sum() / tokens
    loss.backward()
    return loss.detach()
