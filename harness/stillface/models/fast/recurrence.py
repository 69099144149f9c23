"""Stand-ins for the functions that transformers' gated delta blocks call, for a GPU."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.activations import ACT2FN

from stillface.models.fast.compiling import compiled, of_any_size, with_any_rows

# Added under the root when a head is scaled to unit length, as both libraries do.
NORM_FLOOR = 1e-6
RULE_OPTIONS = ("initial_state", "output_final_state", "use_qk_l2norm_in_kernel", "cu_seqlens")


def _shifted_sum(
    states: Tensor, depths: Tensor | None, taps: Tensor, bias: Tensor | None, activation: Any
) -> Tensor:
    padded = pad(states, (0, 0, len(taps) - 1, 0)).float()
    earlier = [padded[:, tap : tap + states.shape[1]] for tap in range(len(taps))]
    if depths is not None:
        earlier = [part.where(depths >= len(taps) - 1 - tap, 0) for tap, part in enumerate(earlier)]
    mixed = sum(part * taps[tap] for tap, part in enumerate(earlier))
    return activation(mixed if bias is None else mixed + bias).to(states.dtype)


def convolve(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    depths: Tensor | None = None,
    **_unused: Any,
) -> Tensor:
    """The causal convolution with channels left last, where the stock one transposes there and back.

    Where a row holds several texts, `depths` says how many tokens of its own text lie before each.
    """
    by_token = of_any_size(states.transpose(1, 2).contiguous(), 0, 1)
    depths = None if depths is None else of_any_size(depths[:, :, None], 1)
    mixed = compiled(_shifted_sum)(by_token, depths, weight.T.contiguous(), bias, ACT2FN[activation])
    return mixed.transpose(1, 2)


def _slide(new: Tensor, window: Tensor, weight: Tensor, bias: Tensor | None, activation: Any) -> Tensor:
    window.copy_(torch.cat([window[:, :, 1:], new], dim=2))
    mixed = (window.float() * weight).sum(dim=2)
    return activation(mixed if bias is None else mixed + bias).to(new.dtype)


def convolve_step(
    new: Tensor, window: Tensor, weight: Tensor, bias: Tensor | None, activation: str
) -> Tensor:
    """The causal convolution for one new token. `window` holds the last few, and is updated in place."""
    return compiled(_slide)(of_any_size(new, 0), of_any_size(window, 0), weight, bias, ACT2FN[activation])[
        :, :, None
    ]


@lru_cache(maxsize=4)
def _row_bounds(rows: int, length: int, device: torch.device) -> Tensor:
    return torch.arange(rows + 1, device=device) * length


def _separated(query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """In one pass, what the library would do in five: each made contiguous, and two of unit length."""
    wide = (heads.float() for heads in (query, key))
    units = (heads * (heads.square().sum(dim=-1, keepdim=True) + NORM_FLOOR).rsqrt() for heads in wide)
    return [heads.to(value.dtype).contiguous() for heads in (*units, value)]


def recur(*inputs: Tensor, g: Tensor, beta: Tensor, **options: Any) -> Any:
    """The gated delta rule over whole sequences."""
    # Not through transformers, whose fallback for a broken install would run the rows into one another.
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    options = {name: options[name] for name in RULE_OPTIONS if name in options}
    rows, length = g.shape[:2]
    if rows * length > 1 and options.get("use_qk_l2norm_in_kernel"):
        tokens = with_any_rows(tensor.flatten(0, 1) for tensor in inputs)
        inputs = tuple(tensor.unflatten(0, (rows, length)) for tensor in compiled(_separated)(*tokens))
        options["use_qk_l2norm_in_kernel"] = False
    if rows == 1 or torch.is_grad_enabled():
        return chunk_gated_delta_rule(*inputs, g=g, beta=beta, **options)
    # Rows are laid end to end, because the library tunes its kernels again for each number of rows.
    *joined, g, beta = (tensor.flatten(0, 1)[None] for tensor in (*inputs, g, beta))
    options["cu_seqlens"] = _row_bounds(rows, length, g.device)
    output, state = chunk_gated_delta_rule(*joined, g=g, beta=beta, **options)
    return output[0].unflatten(0, (rows, length)), state


def recur_in_place(*inputs: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor, **_unused: Any) -> Any:
    """The state is most of what a step reads, and the stock step writes it, reads it and writes it again."""
    from fla.ops.gated_delta_rule.fused_recurrent import fused_recurrent_gated_delta_rule_fwd

    return fused_recurrent_gated_delta_rule_fwd(
        *(tensor.contiguous() for tensor in inputs),
        g=g.contiguous(),
        beta=beta.contiguous(),
        scale=inputs[0].shape[-1] ** -0.5,
        initial_state=initial_state,
        inplace_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
