"""CUDA graphs. A pass is thousands of kernels, and Python launches them slower than they run."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from stillface.models.network import Network

Pass = Callable[[], Tensor]


def can_record(network: Network) -> bool:
    """Routing to experts, and a rotation that adapts to the length, both ask the host in mid-pass."""
    rotation = str(getattr(network.decoder.rotary_emb, "rope_type", "")) if network.is_known else ""
    adapts = "dynamic" in rotation or "longrope" in rotation
    asks = adapts or "moe" in network.config.model_type
    return network.on_one_gpu and network.is_known and not asks and not _is_hooked(network)


def _is_hooked(network: Network) -> bool:
    """A replay runs no Python, and a user's hook must see every pass. transformers' own lie idle."""
    layers = network.model.modules()
    hooks = (
        hook
        for layer in layers
        for hook in (*layer._forward_pre_hooks.values(), *layer._forward_hooks.values())
    )
    return any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks)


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
