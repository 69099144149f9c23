"""The GPU's side of paged sampling: the cache, and steps that draw their tokens without the host."""

import math
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicLayer

from stillface.models.budgets import TILE_ROWS
from stillface.models.fast import attention, compiling, graphs, lora
from stillface.models.fast.prefixes import Prefix, attending_layers, cache_of
from stillface.models.network import Network
from stillface.models.patches import replaced
from stillface.study.fields import Decoding

# Tokens in a page. A smaller one wastes less of a reply's last page, and lets samples share more of a prompt.
PAGE = 16
# The position of a row that has no reply.
IDLE = -1
# A step is recorded at every multiple of a matrix kernel's tile, and at these widths.
NARROW_WIDTHS = (64, 32)
# A linear layer with at most this many outputs is multiplied by our own kernel.
FEW_OUTPUTS = 64
# Updates of a recurrent state that are kept beside it, before it is written. `delta_rule` says why.
PENDING_UPDATES = 3


def suits(network: Network) -> bool:
    """Whether this model can be sampled with a paged cache."""
    return compiling.has_triton() and graphs.can_record(network)


def pending_shape(network: Network) -> tuple[int, ...]:
    """[recurrent block, head, update, size] of the float32 updates that each row keeps."""
    config, blocks = network.config, attending_layers(network).count(False)
    if not blocks:
        return (0,)
    # A key, a value and a decay, padded so that each is aligned in memory.
    size = config.linear_key_head_dim + config.linear_value_head_dim + 16
    return blocks, config.linear_num_value_heads, PENDING_UPDATES, size


def load_kernels() -> Any:
    """Imported late, since a machine with no GPU has no Triton."""
    return import_module("stillface.models.fast.paged.kernels")


@contextmanager
def unsplit_products() -> Iterator[None]:
    """cuBLAS may split a product's sums among blocks, and how it does so depends on the number of rows."""
    matmul, library = torch.backends.cuda.matmul, torch.backends.cuda.preferred_blas_library()
    before = (
        matmul.allow_bf16_reduced_precision_reduction,
        matmul.allow_bf16_reduced_precision_reduction_split_k,
    )
    torch.backends.cuda.preferred_blas_library("cublaslt")
    matmul.allow_bf16_reduced_precision_reduction = (False, False)
    try:
        yield
    finally:
        matmul.allow_bf16_reduced_precision_reduction = before
        torch.backends.cuda.preferred_blas_library(library)


class _Unstored(DynamicLayer):  # type: ignore[misc]
    """Hands the new key and value on to attention, whose kernel stores them."""

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> tuple[Tensor, Tensor]:
        return keys, values


class PagedPool:
    """`like` is any prefix of this model. `longest` is the most tokens that a row will hold."""

    def __init__(
        self,
        network: Network,
        decoding: Decoding,
        like: Prefix,
        *,
        stop_ids: Collection[int],
        rows: int,
        pages: int,
        longest: int,
    ) -> None:
        self.network, self.decoding, self._kernels = network, decoding, load_kernels()
        attends = attending_layers(network)
        # With very few rows cuBLAS takes other kernels, which round otherwise. Idle rows are free unless each
        # has a recurrent state.
        self.rows = rows = max(rows, min(NARROW_WIDTHS) if all(attends) else 2)
        self._attending = [block for block, does in enumerate(attends) if does]
        keys = like.layers[self._attending[0]][0]
        # [layer, key or value, page, head, token, size]. Nothing is read that has not been written.
        self._pages = keys.new_empty(len(self._attending), 2, pages, len(keys), PAGE, keys.shape[2])
        self._recurrent = {
            block: [tensor.new_zeros(rows, *tensor.shape) for tensor in like.layers[block]]
            for block, does in enumerate(attends)
            if not does
        }
        blocks, *each = pending_shape(network)
        self._pending = keys.new_zeros(blocks, rows, *each, dtype=torch.float32)
        integers = partial(torch.zeros, dtype=torch.long, device=network.device)
        # For each row: the token to read, its position, the last position to read, and the reply's seed.
        self._state, self._drawn = integers(4, rows), integers(rows)
        self._tables = integers(rows, math.ceil(longest / PAGE), dtype=torch.int32)
        self._stops = self._drawn.new_tensor([-1, *stop_ids])
        self._steps = self._equivalent_steps()

    @property
    def widths(self) -> list[int]:
        """The numbers of rows for which a step has been recorded."""
        return sorted(self._steps)

    def put(self, row: int, prefix: Prefix, table: np.ndarray, *, start: int) -> None:
        """Give a row its prompt. The tokens before `start` are in pages that another row has filled."""
        if len(places := np.arange(start, len(prefix.ids))):
            pages, offsets = self._drawn.new_tensor(np.stack([table[places // PAGE], places % PAGE]))
            sides = torch.stack([side for block in self._attending for side in prefix.layers[block]])
            self._pages.flatten(0, 1)[:, pages, :, offsets] = sides[:, :, start:].permute(2, 0, 1, 3)
        for block, buffers in self._recurrent.items():
            for buffer, tensor in zip(buffers, prefix.layers[block], strict=True):
                buffer[row] = tensor
        self._pending[:, row] = 0

    def move(self, rows: np.ndarray, to: np.ndarray) -> None:
        """Pages stay where they are. Only a recurrent state belongs to its row."""
        sources, targets = self._drawn.new_tensor(np.stack([rows, to]))
        for buffer in (buffer for buffers in self._recurrent.values() for buffer in buffers):
            buffer[targets] = buffer[sources]
        self._pending[:, targets] = self._pending[:, sources]

    def run(self, state: np.ndarray, tables: np.ndarray, *, width: int, steps: int) -> np.ndarray:
        """The [row, step] tokens of the first `width` rows. After a reply's end they mean nothing."""
        self._state.copy_(torch.from_numpy(state))
        self._tables.copy_(torch.from_numpy(tables))
        drawn = []
        for _ in range(steps):
            self._steps[width]()
            drawn.append(self._drawn[:width].clone())
        return torch.stack(drawn, dim=1).cpu().numpy()

    def _equivalent_steps(self) -> dict[int, graphs.Pass]:
        """A step for each width that gives the same logits as the widest, bit for bit.

        A narrower step saves work once replies have ended. But when that happens depends on the other
        replies, so it may be used only if it changes no rounding.
        """
        narrower = [*reversed(range(TILE_ROWS, self.rows, TILE_ROWS)), *NARROW_WIDTHS]
        widths = [self.rows, *(width for width in narrower if width < self.rows)]
        self._state[1] = IDLE
        steps: list[graphs.Pass] = [partial(self._step, width, self._cache(width)) for width in widths]
        steps = graphs.recorded(steps) if self.network.on_one_gpu else steps
        logits = []
        for step in steps:
            self._state[0] = (
                torch.arange(self.rows, device=self.network.device) % self.network.config.vocab_size
            )
            for buffer in (buffer for buffers in self._recurrent.values() for buffer in buffers):
                buffer.zero_()
            logits.append(step().clone())
        probes = zip(widths, steps, logits, strict=True)
        return {width: step for width, step, own in probes if width == self.rows or own.equal(logits[0])}

    def _cache(self, width: int) -> Any:
        states = {block: [buffer[:width] for buffer in buffers] for block, buffers in self._recurrent.items()}
        return cache_of(
            self.network, [states.get(block) or _Unstored() for block in range(len(self.network.blocks))]
        )

    def _step(self, width: int, cache: Any) -> Tensor:
        """Read a token in each row and draw the next. Gives the first rows' logits, for comparing widths."""
        tokens, positions, lasts, seeds = self._state[:, :width]
        with self.network.attending(attention.GIVEN), ExitStack() as stack:
            for owner, name, value in self._replacements():
                stack.enter_context(replaced(owner, name, value))
            states = self.network.forward(
                tokens[:, None], positions=positions.clamp(min=0)[:, None], cache=cache, attend=self._attend
            )
        logits = self.network.logits(states[:, 0])
        drawn = self._kernels.draw(logits, self.decoding, seeds=seeds, positions=positions)
        goes_on = (positions != IDLE) & (positions < lasts) & (drawn[:, None] != self._stops).all(dim=1)
        self._drawn[:width] = drawn
        tokens.copy_(drawn.clamp(min=0))
        positions.copy_((positions + 1).where(goes_on, IDLE))
        return logits[: min(NARROW_WIDTHS)].clone()

    def _replacements(self) -> Iterator[tuple[Any, str, Any]]:
        """Where a step calls our kernels in place of the model's code."""
        multiply = self._kernels.narrow_product
        yield lora, "project_down", multiply
        for layer in self.network.blocks.modules():
            if type(layer) is nn.Linear and layer.out_features <= FEW_OUTPUTS and layer.bias is None:
                yield layer, "forward", partial(multiply, weight=layer.weight)
        for block in self._recurrent:
            mixer = self.network.blocks[block].linear_attn
            yield mixer, "forward", partial(self._recur, block, mixer)

    def _recur(self, block: int, layer: Any, hidden_states: Tensor, **_unused: Any) -> Tensor:
        """A Qwen3.5 block's linear attention for one token, with its gates and recurrence in one kernel."""
        inputs, rows = hidden_states[:, 0], len(hidden_states)
        window, state = (buffer[:rows] for buffer in self._recurrent[block])
        convolve, taps = sys.modules[type(layer).__module__].causal_conv1d_update, layer.conv1d
        mixed = convolve(
            layer.in_proj_qkv(inputs)[:, :, None], window, taps.weight[:, 0], taps.bias, layer.activation
        )
        heads = self._kernels.recur(
            mixed[:, :, 0],
            layer.in_proj_a(inputs),
            layer.in_proj_b(inputs),
            log_scales=layer.A_log,
            rate_biases=layer.dt_bias,
            state=state,
            pending=self._pending[list(self._recurrent).index(block), :rows],
            positions=self._state[1],
        ).flatten(0, 1)
        return layer.out_proj(layer.norm(heads, layer.in_proj_z(inputs).view_as(heads)).view(rows, 1, -1))

    def _attend(self, *inputs: Tensor, block: int, scaling: float, **options: Any) -> Tensor:
        return self._kernels.attend(
            *(tensor[:, :, 0] for tensor in inputs),
            cache=self._pages[self._attending.index(block)],
            tables=self._tables,
            positions=self._state[1],
            scaling=scaling,
            window=options.get("sliding_window"),
            softcap=options.get("softcap"),
        )[:, None]
