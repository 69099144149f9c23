"""`torch.compile` for one small function at a time, each compiled once for all blocks and lengths."""

import os
import shutil
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stillface.models.network import Network

# A narrower model would finish before the compiler does.
MIN_WIDTH = 2048
# Kernels are laid out for this many rows, whatever they first meet, so the order of stages moves no number.
TYPICAL_ROWS = 8192
# torch would keep compiled kernels under /tmp, which does not outlive a restart.
CACHE, CACHE_SETTING = Path("~/.cache/stillface/kernels"), "TORCHINDUCTOR_CACHE_DIR"


def has_triton() -> bool:
    """It builds its launchers with a C compiler."""
    return bool(
        find_spec("triton") and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
    )


def compiles(network: Network) -> bool:
    """Whether this model's small functions are worth compiling, and can be."""
    return (
        has_triton() and network.on_one_gpu and network.is_known and network.config.hidden_size >= MIN_WIDTH
    )


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under `torch.compile`, with its kernels kept on disk."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # torch writes its default into the environment as it loads.
    if os.environ.get(CACHE_SETTING, default_cache_dir()) == default_cache_dir():
        os.environ[CACHE_SETTING] = str(CACHE.expanduser())
    # Choosing among kernels by their timing would let the rounding change from run to run.
    return torch.compile(function, dynamic=False, fullgraph=True, options={"deterministic": True})


def of_any_size(tensor: Tensor, *dimensions: int) -> Tensor:
    """A view whose `dimensions` may change in size without a new compilation."""
    view = tensor.view_as(tensor)
    for dimension in dimensions:
        if view.shape[dimension] > 1:
            torch._dynamo.maybe_mark_dynamic(view, dimension)
    return view


def with_any_rows(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors, marked so that one compilation serves any number of rows."""
    marked = list(tensors)
    for tensor in marked:
        torch._dynamo.mark_dynamic(tensor, 0, hint_override=TYPICAL_ROWS)
    return marked
