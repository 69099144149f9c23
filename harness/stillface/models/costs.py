"""The time and memory that each sort of work on a model takes."""

import math

from stillface.models.budgets import sampling_rows
from stillface.models.handles import Model
from stillface.models.machines import memory_of, rates_for
from stillface.models.shapes import VALUE_BYTES, Shape, weight_bytes
from stillface.store.costs import Load

# The interpreter, the libraries and one pass's activations.
RUNTIME_BYTES = 2e9
# Values that a backward pass keeps for each token and block, in widths. The 27B model took 68 GB at 640.
KEPT_WIDTHS = {"cuda": 28, "cpu": 52, "mps": 52}


def reading(model: Model, tokens: float, *, last_block: int | None = None) -> Load:
    """Forward passes that stop after `last_block`."""
    shape = Shape.of(model)
    share = 1 if last_block is None else (last_block + 1) / shape.depth
    return _on(model, tokens * share * shape.active / rates_for(model.device).reading)


def sampling(model: Model, rows: int, *, prompt: float, reply: float) -> Load:
    """`rows` replies of `reply` tokens, once their prompts have been read."""
    shape, rates = Shape.of(model), rates_for(model.device)
    row_bytes = (prompt + reply) * shape.cache * VALUE_BYTES[model.settings.dtype] + 4 * shape.state
    row_bytes += 16 * shape.head / shape.width
    free = memory_of("cuda") - weight_bytes(model) if model.device == "cuda" else None
    paged = model.device == "cuda" and model.settings.fast
    # Pages hold only live tokens, and a reply is on average half way.
    row_bytes -= paged * reply / 2 * shape.cache * VALUE_BYTES[model.settings.dtype]
    batch = sampling_rows(rows, row_bytes=row_bytes, free_on_gpu=free, paged=paged)
    # Each step reads the weights, and reads and writes each row's cache.
    traffic = math.ceil(rows / batch) * reply * (weight_bytes(model) + 2 * batch * row_bytes)
    arithmetic = rows * reply * (shape.active + shape.head) / rates.sampling
    return _on(model, max(traffic / rates.bandwidth, arithmetic), batch * row_bytes)


def backward(model: Model, tokens: float, *, at_once: float, checkpointing: bool = False) -> Load:
    """Forward and backward passes over `tokens`, `at_once` of them at a time."""
    shape = Shape.of(model)
    widths = KEPT_WIDTHS[model.device]
    seconds = tokens * (shape.active + shape.head) / rates_for(model.device).training

    def keeping(kept: float) -> Load:
        # The logits, their softmax and its gradient are float32.
        token_bytes = kept * shape.width * VALUE_BYTES[model.settings.dtype] + 12 * shape.head / shape.width
        return _on(model, seconds, at_once * token_bytes)

    whole = keeping(widths * shape.depth)
    # A GPU recomputes only if it must.
    recomputes = whole.memory > memory_of("cuda") if model.device == "cuda" else checkpointing
    return keeping(widths + shape.depth) if recomputes else whole


def decoding(model: Model, states: float) -> Load:
    """States through the output head alone."""
    return _on(model, states * Shape.of(model).head / rates_for(model.device).reading)


def fitting_lens(model: Model, prompts: int, *, tokens: float) -> Load:
    """Each row of the Jacobian costs about three quarters of a forward pass."""
    shape = Shape.of(model)
    # The running sum, one prompt's matrices, and the new sum.
    matrices = 3 * 4 * shape.depth * shape.width**2
    return _on(
        model,
        0.75 * prompts * shape.width * tokens * shape.active / rates_for(model.device).reading,
        matrices,
    )


def _on(model: Model, seconds: float, working_bytes: float = 0) -> Load:
    slowness = rates_for(model.device).float32 if model.settings.dtype == "float32" else 1
    return Load(seconds * slowness, weight_bytes(model) + RUNTIME_BYTES + working_bytes)
