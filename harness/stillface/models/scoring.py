"""The log probability of a reply's tokens, with the output head run on those positions only."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stillface.models import fast_paths
from stillface.models.examples import IGNORED, Example, laid_out
from stillface.models.network import Network

__all__ = ["Example", "log_probabilities", "reply_log_probabilities"]


def log_probabilities(network: Network, ids: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    """The log probability of each target, for a batch as `laid_out` gives it."""
    return _scored(network, network.forward(ids.to(network.device)), places, targets)


def reply_log_probabilities(network: Network, examples: Sequence[Example], *, share: bool = True) -> Tensor:
    """The log probability of every reply token, example after example, by teacher forcing.

    With `share`, a CPU reads the examples as a tree: their common header once, and no padding.
    """
    ids, places, targets = laid_out(examples)
    rows = [(*example.prompt, *example.reply)[:-1] for example in examples]
    distinct = sorted(set(rows))
    if not (share and fast_paths.scores_as_tree(network, distinct)):
        return log_probabilities(network, ids, places, targets)
    tree = fast_paths.Tree(network, distinct)
    paths = dict(zip(distinct, tree.paths, strict=True))
    predicting = [paths[row][len(example.prompt) - 1 :] for row, example in zip(rows, examples, strict=True)]
    return _scored(network, tree.read(), torch.from_numpy(np.concatenate(predicting)), targets)


def _scored(network: Network, states: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    logits = network.logits(states.flatten(0, 1).index_select(0, places.to(states.device))).float()
    return -torch.nn.functional.cross_entropy(
        logits, targets.to(logits.device), ignore_index=IGNORED, reduction="none"
    )
