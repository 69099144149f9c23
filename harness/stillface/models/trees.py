"""Reading conversations that branch, so that a turn that several share goes through the model once.

The distinct tokens are laid end to end. Only attention needs to know of the branches: each one's own tokens
attend to the whole path that leads to them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right

from stillface.models import attention
from stillface.models.batches import Plan, common_length
from stillface.models.caches import attends_to_everything
from stillface.models.network import Network

# Larger than a batch, since each new pass reads the trunk again.
TOKENS_PER_TREE = {"cpu": 4096, "mps": 8192, "cuda": 32768}
# A branch's own attention call costs about as much as this many tokens.
BRANCH_TOKENS = 48


def can_branch(network: Network) -> bool:
    capped = getattr(network.config, "attn_logit_softcapping", None)
    return network.is_known and attends_to_everything(network) and not capped


def plan_trees(sequences: Sequence[tuple[int, ...]], network: Network) -> tuple[Plan, int]:
    """The sequences of each pass, and what all the passes cost, in tokens."""
    plan: Plan = []
    room, cost = 0, BRANCH_TOKENS * len(sequences)
    for row in sorted(range(len(sequences)), key=sequences.__getitem__):
        new = len(sequences[row]) - (common_length(sequences[plan[-1][-1]], sequences[row]) if plan else 0)
        if new > room:
            plan.append([])
            new, room = len(sequences[row]), TOKENS_PER_TREE[network.device.type]
        plan[-1].append(row)
        room, cost = room - new, cost + new
    return plan, cost


class Tree:
    """Sequences in dictionary order, of which none opens another. `paths` say where their tokens lie."""

    def __init__(self, network: Network, sequences: Sequence[Sequence[int]]) -> None:
        self.network = network
        self.paths: list[np.ndarray] = []
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._branches: list[tuple[slice, Tensor, Any]] = []
        for before, ids in pairwise([(), *sequences]):
            shared = common_length(before, ids)
            own = slice(len(self._ids), len(self._ids) + len(ids) - shared)
            trunk = self.paths[-1][:shared] if shared else np.arange(0)
            self.paths.append(np.concatenate([trunk, np.arange(own.start, own.stop)]))
            self._ids += ids[shared:]
            self._positions += range(shared, len(ids))
            path = torch.from_numpy(self.paths[-1]).to(network.device)
            self._branches.append((own, path, causal_lower_right(len(ids) - shared, len(ids))))

    def read(self) -> Tensor:
        ids, positions = self.network.padded([self._ids, self._positions])[:, None]
        with self.network.attending(attention.GIVEN):
            return self.network.forward(ids, positions=positions, attend=self._attend)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, *, scaling: float, **_unused: Any) -> Tensor:
        mixed, by_token = [], [side.transpose(1, 2) for side in (key, value)]
        for own, path, mask in self._branches:
            keys, values = (side.index_select(1, path.to(side.device)).transpose(1, 2) for side in by_token)
            branch = torch.nn.functional.scaled_dot_product_attention(
                query[:, :, own], keys, values, mask, scale=scaling, enable_gqa=True
            )
            mixed.append(branch.transpose(1, 2))
        return torch.cat(mixed, dim=1)
