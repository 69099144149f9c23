"""Training on a GPU: batches are padded to a few shapes, and each shape's passes replay as one CUDA graph."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor

from stillface.models.examples import Example, count_reply_tokens, laid_out
from stillface.models.fast import graphs
from stillface.models.network import Network

# The recurrence works in chunks of this many tokens anyway.
WIDTH_STEP = 64
Batch = Sequence[Example]
# Runs forward and backward on what `laid_out` gives, and returns the loss.
Step = Callable[[Tensor, Tensor, Tensor], Tensor]


class TrainingGraphs:
    """A graph of `step` for each shape among `batches`, recorded when the first is needed."""

    def __init__(self, network: Network, batches: Sequence[Batch], step: Step) -> None:
        self.network, self.batches, self.step = network, batches, step
        self._replays: dict[tuple[int, int], tuple[list[Tensor], graphs.Pass]] = {}

    def run(
        self,
        batch: Batch,
        *,
        seed: int,
        recording: Callable[[], AbstractContextManager[None]],
        trained: Sequence[Tensor],
    ) -> Tensor:
        """The loss, whose gradient replaces that in `trained`. Graphs are recorded inside `recording()`."""
        if not self._replays:
            with recording():
                self._record()
        torch._foreach_zero_([parameter.grad for parameter in trained])  # type: ignore[misc]
        torch.manual_seed(seed)
        inputs, replay = self._replays[_shape(batch)]
        parts = laid_out(batch, width=inputs[0].shape[1], targets=len(inputs[2]))
        for fixed, part in zip(inputs, parts, strict=True):
            fixed.copy_(part)
        return replay()

    def forget(self) -> None:
        """Free the graphs' memory. The next `run` records them again."""
        self._replays.clear()

    def _record(self) -> None:
        # For each shape, the batch with most targets. The largest shape is first.
        fullest = {_shape(batch): batch for batch in sorted(self.batches, key=count_reply_tokens)}
        shapes = sorted(fullest, key=math.prod, reverse=True)
        inputs = [
            [part.to(self.network.device) for part in laid_out(fullest[shape], width=shape[1])]
            for shape in shapes
        ]
        replays = graphs.recorded([partial(self.step, *parts) for parts in inputs])
        self._replays = dict(zip(shapes, zip(inputs, replays, strict=True), strict=True))


def _shape(batch: Batch) -> tuple[int, int]:
    return len(batch), math.ceil(max(example.tokens_read for example in batch) / WIDTH_STEP) * WIDTH_STEP
