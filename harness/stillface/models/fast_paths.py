"""The switch between the plain path and `fast/`, which no other module imports. import-linter holds that.

Each function here declines when `model.fast` is false, when the check at loading has found a fault, or when
the model or the device does not suit. It then does nothing, or returns None, False or an empty plan, and its
caller goes on with the plain code. So to read the plain path, take every call to this module as declining.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from torch import Tensor, nn

from stillface.models import internals
from stillface.models.batches import is_out_of_memory
from stillface.models.fast import attention, graphs, lens, lora, matmul, training, trees
from stillface.models.fast.kernels import fused
from stillface.models.fast.sampler import PooledSampler
from stillface.models.fast.trees import Tree, plan_trees
from stillface.models.network import Network
from stillface.study.fields import Decoding

# `fused` swaps in faster kernels for the length of a `with` block. `plan_trees` groups sequences into prefix
# trees, and a `Tree` runs one group with no padding, and with each shared prefix computed once.
__all__ = ["Tree", "fused", "plan_trees"]


def prepare(network: Network) -> None:
    """Give a model that has just loaded on a CPU the matrix products and attention that are fastest there."""
    if network.fast:
        matmul.widen_linear_layers(network.model)
    if network.is_known and network.device.type == "cpu":
        internals.set_attention_implementation(network.config, attention.GROUPED)


def prepare_adapter(network: Network, adapted: nn.Module, *, frozen: bool) -> None:
    """Run LoRA layers with fewer casts than PEFT makes. A `frozen` adapter will not be trained."""
    if network.fast:
        lora.shorten(adapted, frozen_as=network.dtype if frozen else None)


def pooled_sampler(
    network: Network, decoding: Decoding, *, stop_ids: set[int], remember: bool
) -> PooledSampler | None:
    """A sampler with continuous batching: a row whose reply has ended takes the next request."""
    return (
        PooledSampler(network, decoding, stop_ids=stop_ids, remember=remember) if network.is_known else None
    )


def scores_as_tree(network: Network, sequences: Sequence[Sequence[int]]) -> bool:
    """Whether teacher forcing should read these sequences as one `Tree`."""
    return network.device.type == "cpu" and trees.can_read(network, sequences)


@contextmanager
def training_kernels(network: Network) -> Iterator[None]:
    """`fused`, with an attention whose gradients are the same in every run."""
    with fused(network), network.attending(attention.GROUPED) if network.is_known else nullcontext():
        yield


def training_graphs(
    network: Network, batches: Sequence[training.Batch], step: training.Step
) -> training.TrainingGraphs | None:
    """CUDA graphs of a forward and backward pass, for the shapes of these batches."""
    return training.TrainingGraphs(network, batches, step) if graphs.can_record(network) else None


def lens_jacobians(
    network: Network, ids: Sequence[int], *, skipped: int, progress: lens.Progress | None
) -> Tensor | None:
    """One prompt's Jacobian lens, computed a block at a time. It also declines if memory runs out."""
    if lens.suits(network, len(ids)):
        try:
            return lens.block_by_block(network, ids, skipped=skipped, progress=progress)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
    return None
