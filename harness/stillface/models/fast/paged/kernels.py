"""Triton kernels for one step of sampling. No row's result depends on another row, or on their number."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stillface.models.fast.paged.delta_rule import recur
from stillface.study.fields import Decoding

__all__ = ["attend", "draw", "narrow_product", "recur"]

# Keys read at a time, warps and pipeline stages. On an H100 these read the cache at 3.0 TB/s. They are fixed,
# since tuning by timing would change the rounding.
ATTENTION_TILE = {"KEYS": 64, "num_warps": 4, "num_stages": 2}
# Logits read at a time.
BLOCK = 4096
# The tensor cores' smallest tile.
SMALLEST = 16
# Terms of a narrow product's sums that are read at a time, with warps and pipeline stages.
PRODUCT_TILE = {"TERMS": 256, "num_warps": 2, "num_stages": 4}


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    cache: Tensor,
    tables: Tensor,
    positions: Tensor,
    scaling: float,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    """Write each row's new key and value into its pages, and attend to them and to all before them.

    The inputs and the result are [row, head, size]. `cache` is [key or value, page, head, token, size],
    and `tables` lists each row's pages. A row whose position is -1 is idle, and writes nothing.
    """
    rows, heads, size = query.shape
    _, _, groups, page, _ = cache.shape
    mixed = query.new_empty(rows, heads, size)
    _attend[groups, rows](
        *(tensor.contiguous() for tensor in (query, key, value)),
        *cache,
        tables,
        positions,
        mixed,
        tables.stride(0),
        scaling,
        GROUPS=groups,
        SHARING=heads // groups,
        SIZE=size,
        PAGE=page,
        WINDOW=window or 0,
        SOFTCAP=softcap or 0,
        HEADS=max(SMALLEST, triton.next_power_of_2(heads // groups)),
        WIDTH=max(SMALLEST, triton.next_power_of_2(size)),
        **ATTENTION_TILE,
    )
    return mixed


@triton.jit(do_not_specialize=["table_stride"])
def _attend(
    queries,
    new_keys,
    new_values,
    keys,
    values,
    tables,
    positions,
    mixed,
    table_stride,
    scaling,
    GROUPS: tl.constexpr,
    SHARING: tl.constexpr,
    SIZE: tl.constexpr,
    PAGE: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    KEYS: tl.constexpr,
):
    """One key head of one row, with the queries that share it: the online softmax of flash attention."""
    group, row = tl.program_id(0), tl.program_id(1)
    position = tl.load(positions + row).to(tl.int32)
    table = tables + row * table_stride
    heads, channels = tl.arange(0, HEADS), tl.arange(0, WIDTH)
    real = channels < SIZE
    places = ((row * GROUPS + group) * SHARING + heads[:, None]) * SIZE + channels[None, :]
    are_queries = (heads[:, None] < SHARING) & real[None, :]
    query = tl.load(queries + places, are_queries, 0.0)
    key = tl.load(new_keys + (row * GROUPS + group) * SIZE + channels, real, 0.0)
    value = tl.load(new_values + (row * GROUPS + group) * SIZE + channels, real, 0.0)
    if position >= 0:
        own = (
            (tl.load(table + position // PAGE).to(tl.int64) * GROUPS + group) * PAGE + position % PAGE
        ) * SIZE
        tl.store(keys + own + channels, key, real)
        tl.store(values + own + channels, value, real)
    # The new token starts the sums, so that nothing is read back that was written just now.
    largest = _capped(tl.sum(query.to(tl.float32) * key.to(tl.float32)[None, :], 1) * scaling, SOFTCAP)
    total = tl.full([HEADS], 1.0, tl.float32)
    sums = tl.zeros([HEADS, WIDTH], tl.float32) + value.to(tl.float32)[None, :]
    first = tl.maximum(position - WINDOW + 1, 0) if WINDOW else 0
    for start in range(first, position, KEYS):
        tokens = start + tl.arange(0, KEYS)
        seen = tokens < position
        pages = tl.load(table + tokens // PAGE, seen, 0).to(tl.int64)
        stored = (((pages * GROUPS + group) * PAGE + tokens % PAGE) * SIZE)[:, None] + channels[None, :]
        are_stored = seen[:, None] & real[None, :]
        old_keys = tl.load(keys + stored, are_stored, 0.0)
        old_values = tl.load(values + stored, are_stored, 0.0)
        scores = _capped(tl.dot(query, tl.trans(old_keys), input_precision="ieee") * scaling, SOFTCAP)
        scores = tl.where(seen[None, :], scores, -float("inf"))
        larger = tl.maximum(largest, tl.max(scores, 1))
        weights, shrinkage = tl.exp(scores - larger[:, None]), tl.exp(largest - larger)
        total = total * shrinkage + tl.sum(weights, 1)
        sums = tl.dot(
            weights.to(old_values.dtype), old_values, sums * shrinkage[:, None], input_precision="ieee"
        )
        largest = larger
    tl.store(mixed + places, (sums / total[:, None]).to(mixed.dtype.element_ty), are_queries)


@triton.jit
def _capped(scores, SOFTCAP: tl.constexpr):
    if SOFTCAP > 0:
        scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # That is tanh.
    return scores


def narrow_product(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T` for a weight with few rows, such as a gate's or LoRA's first matrix.

    cuBLAS, forbidden to split the sums, gives such a product to two blocks and takes 95 microseconds.
    """
    flat = inputs.flatten(0, -2).contiguous()
    outputs = flat.new_empty(len(flat), len(weight))
    _multiply[triton.cdiv(len(flat), SMALLEST), triton.cdiv(len(weight), SMALLEST)](
        flat, weight.contiguous(), outputs, len(flat), *weight.shape, SIDE=SMALLEST, **PRODUCT_TILE
    )
    return outputs.view(*inputs.shape[:-1], -1)


@triton.jit(do_not_specialize=["count"])
def _multiply(
    inputs,
    weights,
    outputs,
    count,
    WIDTH: tl.constexpr,
    LENGTH: tl.constexpr,
    SIDE: tl.constexpr,
    TERMS: tl.constexpr,
):
    rows, columns = (
        tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None],
        tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :],
    )
    sums = tl.zeros([SIDE, SIDE], tl.float32)
    for start in range(0, LENGTH, TERMS):
        terms = start + tl.arange(0, TERMS)
        across, down = terms[None, :], terms[:, None]
        left = tl.load(inputs + rows * LENGTH + across, (rows < count) & (across < LENGTH), 0.0)
        right = tl.load(weights + columns * LENGTH + down, (columns < WIDTH) & (down < LENGTH), 0.0)
        sums = tl.dot(left, right, sums, input_precision="ieee")
    tl.store(
        outputs + rows * WIDTH + columns,
        sums.to(outputs.dtype.element_ty),
        (rows < count) & (columns < WIDTH),
    )


def draw(logits: Tensor, decoding: Decoding, *, seeds: Tensor, positions: Tensor) -> Tensor:
    """A token for each row, by the method of `token_sampling`, or -1 where the logits are not finite.

    The random numbers are a function of the row's seed and position, so they need no state.
    """
    if decoding.temperature == 0:
        largest, best = logits.max(dim=-1)
        return best.where(largest.isfinite(), -1)
    rows, vocabulary = logits.shape
    if 0 < decoding.top_k < vocabulary:
        logits = logits.masked_fill(logits < logits.topk(decoding.top_k).values[:, -1:], -torch.inf)
    tokens = torch.empty_like(seeds)
    _draw[rows,](
        logits.contiguous(),
        seeds,
        positions,
        tokens,
        1 / decoding.temperature,
        float(decoding.top_p),
        VOCABULARY=vocabulary,
        BLOCK=BLOCK,
        BLOCKS=max(2, triton.next_power_of_2(triton.cdiv(vocabulary, BLOCK))),
        num_warps=8,
    )
    return tokens


@triton.jit
def _draw(
    logits,
    seeds,
    positions,
    tokens,
    sharpness,
    top_p,
    VOCABULARY: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
):
    row = tl.program_id(0)
    logits += row.to(tl.int64) * VOCABULARY
    # Room for far more attempts at one position than the expected logarithm of the vocabulary's size.
    seed, counter = tl.load(seeds + row), tl.maximum(tl.load(positions + row), 0).to(tl.int32) * 1024
    tops = tl.full([BLOCK], -float("inf"), tl.float32)
    for block in range(tl.cdiv(VOCABULARY, BLOCK)):
        tops = tl.maximum(tops, _block(logits, block, VOCABULARY, BLOCK))
    largest, floor = tl.max(tops), tl.full([], -float("inf"), tl.float32)
    masses = _masses(logits, largest, sharpness, floor, VOCABULARY, BLOCK, BLOCKS)
    total = tl.sum(masses)
    # The largest logit alone has a weight of 1, so only a NaN or an infinity can fail this.
    token, rejected = -1, total >= 1
    while rejected:
        chosen = _invert(masses, tl.rand(seed, counter), BLOCKS)
        weights = _weights(_block(logits, chosen, VOCABULARY, BLOCK), largest, sharpness, floor)
        token = chosen * BLOCK + _invert(weights, tl.rand(seed, counter + 1), BLOCK)
        floor, counter = tl.load(logits + token).to(tl.float32), counter + 2
        masses = _masses(logits, largest, sharpness, floor, VOCABULARY, BLOCK, BLOCKS)
        rejected = tl.sum(masses) >= top_p * total
    tl.store(tokens + row, token)


@triton.jit
def _block(logits, block, VOCABULARY: tl.constexpr, BLOCK: tl.constexpr):
    places = block * BLOCK + tl.arange(0, BLOCK)
    return tl.load(logits + places, places < VOCABULARY, -float("inf")).to(tl.float32)


@triton.jit
def _weights(logits, largest, sharpness, floor):
    return tl.where(logits <= floor, 0.0, tl.exp((logits - largest) * sharpness))


@triton.jit
def _masses(
    logits, largest, sharpness, floor, VOCABULARY: tl.constexpr, BLOCK: tl.constexpr, BLOCKS: tl.constexpr
):
    """For each block of the vocabulary, the weight of its tokens whose logits are above `floor`."""
    masses = tl.zeros([BLOCKS], tl.float32)
    for block in range(tl.cdiv(VOCABULARY, BLOCK)):
        weights = _weights(_block(logits, block, VOCABULARY, BLOCK), largest, sharpness, floor)
        masses = tl.where(tl.arange(0, BLOCKS) == block, tl.sum(weights), masses)
    return masses


@triton.jit
def _invert(weights, uniform, COUNT: tl.constexpr):
    """The entry at which the running sum passes that share of the whole. It never has a weight of 0."""
    running = tl.where(weights > 0, tl.cumsum(weights), -1.0)
    return tl.min(tl.where(running >= uniform * tl.max(running), tl.arange(0, COUNT), COUNT - 1))
