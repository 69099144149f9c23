"""Reading texts laid end to end: nothing is padding, and a turn that several share is read once.

Only the layers that mix tokens need to know. Each branch's own tokens attend to the whole path that leads to
them. A recurrent state cannot branch, so in such a model each text is a whole path, and starts afresh.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right

from stillface.models.batches import PADDING, Plan, budget_on_gpu, common_length
from stillface.models.fast import attention, flash, kernels
from stillface.models.fast.prefixes import attending_layers, attends_to_everything
from stillface.models.network import Network

# Larger than a batch, since each new pass reads the trunk again.
TOKENS_PER_TREE = {"cpu": 4096, "mps": 8192, "cuda": 65536}
# Without flash attention each branch has its own call, which costs about as much as this many tokens.
BRANCH_TOKENS = 48


def _can_branch(network: Network, sequences: Sequence[Sequence[int]]) -> bool:
    """A sliding window changes nothing in texts that fit inside it."""
    window = getattr(network.config, "sliding_window", None) or 0
    fits = all(attending_layers(network)) and max(map(len, sequences)) <= window
    return fits or attends_to_everything(network)


def can_read(network: Network, sequences: Sequence[Sequence[int]]) -> bool:
    """Whether this model gives the right states for these sequences when they are read as a tree."""
    capped = getattr(network.config, "attn_logit_softcapping", None)
    keeps_apart = _can_branch(network, sequences) or kernels.replaces_recurrence(network)
    return network.is_known and keeps_apart and not capped


def _tokens_per_tree(network: Network) -> int:
    tokens, config = TOKENS_PER_TREE[network.device.type], network.config
    if network.device.type == "cuda":
        room = budget_on_gpu(network)
        # Fitted to the 27B shape, which takes 178 kB a token.
        each = (3 * config.intermediate_size + 7 * config.hidden_size) * network.dtype.itemsize
        while tokens * each > room:
            tokens //= 2
    return tokens


def plan_trees(sequences: Sequence[tuple[int, ...]], network: Network, *, batched_tokens: int) -> Plan:
    """The sequences of each pass. It is empty unless that costs less than `batched_tokens` in batches."""
    plan: Plan = []
    if not can_read(network, sequences):
        return plan
    room, tokens, most, branches = 0, 0, _tokens_per_tree(network), _can_branch(network, sequences)
    for row in sorted(range(len(sequences)), key=sequences.__getitem__):
        before = sequences[plan[-1][-1]] if plan and branches else ()
        new = len(sequences[row]) - common_length(before, sequences[row])
        if new > room:
            plan.append([])
            new, room = len(sequences[row]), most
        plan[-1].append(row)
        room, tokens = room - new, tokens + new
    cost = tokens * (1 - PADDING) if flash.suits(network) else tokens + BRANCH_TOKENS * len(sequences)
    return plan if cost < batched_tokens else []


class Tree:
    """Distinct sequences, in dictionary order. `paths` say where their tokens lie."""

    def __init__(self, network: Network, sequences: Sequence[Sequence[int]]) -> None:
        self.network, self._branches = network, _can_branch(network, sequences)
        self.paths: list[np.ndarray] = []
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._own: list[int] = []
        for before, ids in pairwise([(), *sequences]):
            shared = common_length(before, ids) if self._branches else 0
            trunk = self.paths[-1][:shared] if shared else np.arange(0)
            self._own.append(len(ids) - shared)
            self.paths.append(np.concatenate([trunk, len(self._ids) + np.arange(self._own[-1])]))
            self._ids += ids[shared:]
            self._positions += range(shared, len(ids))
        self._lengths = list(map(len, self.paths))
        self._places = torch.from_numpy(np.concatenate(self.paths)).to(network.device)
        self._queries = flash.Bounds.of(self._own, network.device)
        self._keys = flash.Bounds.of(self._lengths, network.device)

    def read(self) -> Tensor:
        """Run the model on the tree. Gives [1, token, width] states after the final norm."""
        ids, positions = self.network.padded([self._ids, self._positions])[:, None]
        attend = self._attend_at_once if flash.suits(self.network) else self._attend_in_turn
        afresh = {} if self._branches else {"depths": positions, "cu_seq_lens_q": self._queries.starts.long()}
        with self.network.attending(attention.GIVEN):
            return self.network.forward(ids, positions=positions, attend=attend, **afresh)

    def _attend_at_once(self, query: Tensor, *sides: Tensor, scaling: float, **_unused: Any) -> Tensor:
        keys, values = (_along(self._places, side)[0] for side in sides)
        by_token = query[0].transpose(0, 1)
        mixed = flash.attend(by_token, keys, values, self._queries, self._keys, scale=scaling, causal=True)
        return mixed[None]

    @cached_property
    def _masks(self) -> list[Tensor]:
        return list(map(causal_lower_right, self._own, self._lengths))

    def _attend_in_turn(self, query: Tensor, *sides: Tensor, scaling: float, **_unused: Any) -> Tensor:
        mixed, paths = [], self._places.split(self._lengths)
        for own, path, mask in zip(query.split(self._own, dim=2), paths, self._masks, strict=True):
            keys, values = (_along(path, side).transpose(1, 2) for side in sides)
            branch = torch.nn.functional.scaled_dot_product_attention(
                own, keys, values, mask, scale=scaling, enable_gqa=True
            )
            mixed.append(branch.transpose(1, 2))
        return torch.cat(mixed, dim=1)


def _along(path: Tensor, heads: Tensor) -> Tensor:
    """[row, head, token, size] to [row, place in the path, head, size]."""
    return heads.transpose(1, 2).index_select(1, path.to(heads.device))
