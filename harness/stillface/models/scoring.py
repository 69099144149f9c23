"""The log probability of a reply's tokens, with the output head run on those positions only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stillface.models.chat import Chat
from stillface.models.fast import trees
from stillface.models.network import Network

# A target that scores zero.
IGNORED = -100


@dataclass(frozen=True)
class Example:
    prompt: Sequence[int]
    reply: Sequence[int]

    @classmethod
    def of(cls, chat: Chat, prompt: str, reply: str, *, complete: bool) -> "Example":
        """Only a reply that ended by itself teaches the end of the turn."""
        ids = chat.reply_ids(reply) + (chat.closing if complete else [])
        return cls(chat.prompt(prompt, room=len(ids)), ids)

    @property
    def tokens_read(self) -> int:
        return len(self.prompt) + len(self.reply) - 1


def laid_out(
    examples: Sequence[Example], *, width: int = 0, targets: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of ids, the flat places that predict a reply's token, and those tokens.

    They are padded to at least `width` and `targets`. The loss goes by place: a pad may be any token.
    """
    width = max(width, *(example.tokens_read for example in examples))
    rows: list[list[int]] = []
    places: list[int] = []
    for row, example in enumerate(examples):
        ids = [*example.prompt, *example.reply][:-1]
        rows.append(ids + [0] * (width - len(ids)))
        places += range(row * width + len(ids) - len(example.reply), row * width + len(ids))
    spare = max(0, targets - len(places))
    tokens = [token for example in examples for token in example.reply] + [IGNORED] * spare
    return (
        torch.tensor(rows),
        torch.tensor(places + [0] * spare, dtype=torch.long),
        torch.tensor(tokens, dtype=torch.long),
    )


def log_probabilities(network: Network, ids: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    return _scored(network, network.forward(ids.to(network.device)), places, targets)


def reply_log_probabilities(network: Network, examples: Sequence[Example], *, share: bool = True) -> Tensor:
    """The log probability of every reply token, example after example, by teacher forcing.

    With `share`, a CPU reads the examples as a tree: their common header once, and no padding.
    """
    ids, places, targets = laid_out(examples)
    rows = [(*example.prompt, *example.reply)[:-1] for example in examples]
    if not (share and network.device.type == "cpu" and trees.can_read(network, rows)):
        return log_probabilities(network, ids, places, targets)
    distinct = sorted(set(rows))
    tree = trees.Tree(network, distinct)
    paths = dict(zip(distinct, tree.paths, strict=True))
    predicting = [paths[row][len(example.prompt) - 1 :] for row, example in zip(rows, examples, strict=True)]
    return _scored(network, tree.read(), torch.from_numpy(np.concatenate(predicting)), targets)


def _scored(network: Network, states: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    logits = network.logits(states.flatten(0, 1).index_select(0, places.to(states.device))).float()
    return -torch.nn.functional.cross_entropy(
        logits, targets.to(logits.device), ignore_index=IGNORED, reduction="none"
    )
