"""CUDA graphs. A pass is thousands of kernels, and Python launches them slower than they run."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from stillface.models.network import Network

Pass = Callable[[], Tensor]
HOPPER = 9


def can_record(network: Network) -> bool:
    """A rotation that adapts to the length asks the host in mid-pass, and so may routing to experts."""
    rotation = str(getattr(network.decoder.rotary_emb, "rope_type", "")) if network.is_known else ""
    adapts = "dynamic" in rotation or "longrope" in rotation
    # A replay runs no Python, and a user's hook must see every pass.
    if not (network.on_one_gpu and network.is_known) or adapts or network.is_hooked:
        return False
    return "moe" not in network.config.model_type or _groups_experts(network)


def _groups_experts(network: Network) -> bool:
    """torch has a kernel for all the experts at once only on Hopper, and only in bfloat16."""
    grouped = network.config._experts_implementation == "grouped_mm" and network.dtype == torch.bfloat16
    return grouped and torch.cuda.get_device_capability(network.device)[0] == HOPPER


def recorded(passes: Sequence[Pass]) -> list[Pass]:
    """Each pass as a replay on the same tensors. Each is first run once, so that its kernels are compiled.

    They share their memory, so give the largest first, and read a result before the next replay.
    """
    stream = _side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            for run in passes:
                run()
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    memory, replays = torch.cuda.graph_pool_handle(), []
    for run in passes:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=memory, stream=stream):
            output = run()
        replays.append(partial(_replay, graph, output))
    return replays  # type: ignore[return-value]


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream that it has seen, so there is only one."""
    return torch.cuda.Stream(device)


def _replay(graph: torch.cuda.CUDAGraph, output: Tensor) -> Tensor:
    graph.replay()
    return output
