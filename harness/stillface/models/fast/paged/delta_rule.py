"""A Triton kernel for one step of the gated delta rule, the recurrence in Qwen3.5's linear attention.

    state = decay * state + key (beta * (value - decay * key' state))'        output = query' state

Moving the states through memory is a third of a sampling step, half of it to write them. But an update has
rank one. So the last few updates are kept as vectors and applied again on reading, and the state is written
only once in several steps. The arithmetic is that of writing it each time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stillface.models.fast.recurrence import NORM_FLOOR

# Columns of a state for each program, and its warps. Fixed, since tuning by timing would change the rounding.
TILE = {"COLUMNS": 32, "num_warps": 2}


def recur(
    mixed: Tensor,
    rates: Tensor,
    strengths: Tensor,
    *,
    log_scales: Tensor,
    rate_biases: Tensor,
    state: Tensor,
    pending: Tensor,
    positions: Tensor,
) -> Tensor:
    """[row, head, size] outputs. `state` and `pending` are updated in place, except in idle rows.

    `mixed` is each row's queries, keys and values, end to end. `rates`, `strengths`, `log_scales` and
    `rate_biases` are transformers' `a`, `b`, `A_log` and `dt_bias`. `state` is [row, head, key, value].
    `pending` is [row, head, update, key + value + log decay], and must start as zeros, which change nothing.
    """
    rows, heads, key_size, value_size = state.shape
    outputs = torch.empty(rows, heads, value_size, dtype=mixed.dtype, device=mixed.device)
    _recur[triton.cdiv(value_size, TILE["COLUMNS"]), heads, rows](
        *(tensor.contiguous() for tensor in (mixed, rates, strengths)),
        log_scales,
        rate_biases,
        state,
        pending,
        positions,
        outputs,
        HEADS=heads,
        KEY_HEADS=(mixed.shape[1] - heads * value_size) // (2 * key_size),
        KEY=key_size,
        VALUE=value_size,
        UPDATES=pending.shape[2],
        UPDATE_SIZE=pending.shape[3],
        FLOOR=NORM_FLOOR,
        LINES=triton.next_power_of_2(key_size),
        **TILE,
    )
    return outputs


@triton.jit
def _recur(
    mixed,
    rates,
    strengths,
    log_scales,
    rate_biases,
    states,
    pending,
    positions,
    outputs,
    HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    UPDATES: tl.constexpr,
    UPDATE_SIZE: tl.constexpr,
    FLOOR: tl.constexpr,
    LINES: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Some columns of one head's state in one row. No column depends on another."""
    head, row = tl.program_id(1), tl.program_id(2).to(tl.int64)
    own = row * HEADS + head
    lines, columns = tl.arange(0, LINES), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    in_key, in_value = lines < KEY, columns < VALUE
    position = tl.load(positions + row)
    # How many updates the stored state lacks. An idle row reads and writes no state.
    is_live, behind = position >= 0, tl.maximum(position, 0) % (UPDATES + 1)
    places = states + own * KEY * VALUE + lines[:, None] * VALUE + columns[None, :]
    in_state = in_key[:, None] & in_value[None, :]
    state = tl.load(places, in_state & is_live, 0.0).to(tl.float32)
    # Every load is issued before any sum, so that their waits overlap.
    mixed += row * (2 * KEY_HEADS * KEY + HEADS * VALUE)
    shared = mixed + head // (HEADS // KEY_HEADS) * KEY + lines
    query, key = tl.load(shared, in_key, 0.0), tl.load(shared + KEY_HEADS * KEY, in_key, 0.0)
    value = tl.load(mixed + 2 * KEY_HEADS * KEY + head * VALUE + columns, in_value, 0.0).to(tl.float32)
    rate = tl.load(rates + own).to(tl.float32) + tl.load(rate_biases + head).to(tl.float32)
    strength, scale = tl.load(strengths + own).to(tl.float32), tl.load(log_scales + head).to(tl.float32)
    pending += own * UPDATES * UPDATE_SIZE
    old_keys, old_changes, old_decays = (), (), ()
    for earlier in tl.static_range(UPDATES):
        kept, is_due = pending + earlier * UPDATE_SIZE, earlier < behind
        old_keys += (tl.load(kept + lines, in_key & is_due, 0.0),)
        old_changes += (tl.load(kept + KEY + columns, in_value & is_due, 0.0),)
        old_decays += (tl.exp(tl.load(kept + KEY + VALUE, is_due, 0.0)),)

    for earlier in tl.static_range(UPDATES):
        state = state * old_decays[earlier] + old_keys[earlier][:, None] * old_changes[earlier][None, :]
    query, key = _unit(query, FLOOR) * KEY**-0.5, _unit(key, FLOOR)
    softplus = tl.maximum(rate, 0.0) + tl.log(1 + tl.exp(-tl.abs(rate)))
    log_decay = -tl.exp(scale) * softplus
    state *= tl.exp(log_decay)
    change = tl.sigmoid(strength) * (value - tl.sum(state * key[:, None], 0))
    state += key[:, None] * change[None, :]
    output = tl.sum(state * query[:, None], 0)
    tl.store(outputs + own * VALUE + columns, output.to(outputs.dtype.element_ty), in_value)
    if behind == UPDATES:
        tl.store(places, state.to(states.dtype.element_ty), in_state)
    elif is_live:
        # No program reads this update in the same step.
        newest = pending + behind * UPDATE_SIZE
        tl.store(newest + KEY + columns, change, in_value)
        if tl.program_id(0) == 0:
            tl.store(newest + lines, key, in_key)
            tl.store(newest + KEY + VALUE, log_decay)


@triton.jit
def _unit(vector, FLOOR: tl.constexpr):
    wide = vector.to(tl.float32)
    return wide * tl.rsqrt(tl.sum(wide * wide) + FLOOR)
