"""The log probability of a reply's tokens, with the output head run on those positions only."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import DynamicCache

from stillface.models import caches
from stillface.models.batches import header_length
from stillface.models.chat import Chat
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
        ids = chat.reply_ids(reply) + ([chat.end_of_turn] if complete else [])
        return cls(chat.prompt(prompt, room=len(ids)), ids)

    @property
    def tokens_read(self) -> int:
        return len(self.prompt) + len(self.reply) - 1


def laid_out(
    examples: Sequence[Example], *, start: int = 0, width: int = 0, targets: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of ids from `start` on, the flat places that predict a reply's token, and those tokens.

    They are padded to at least `width` and `targets`. The loss goes by place: a pad may be any token.
    """
    width = max(width, *(example.tokens_read - start for example in examples))
    rows: list[list[int]] = []
    places: list[int] = []
    for row, example in enumerate(examples):
        ids = [*example.prompt, *example.reply][start:-1]
        rows.append(ids + [0] * (width - len(ids)))
        places += range(row * width + len(ids) - len(example.reply), row * width + len(ids))
    spare = max(0, targets - len(places))
    tokens = [token for example in examples for token in example.reply] + [IGNORED] * spare
    return (
        torch.tensor(rows),
        torch.tensor(places + [0] * spare, dtype=torch.long),
        torch.tensor(tokens, dtype=torch.long),
    )


def log_probabilities(
    network: Network,
    ids: Tensor,
    places: Tensor,
    targets: Tensor,
    *,
    header: DynamicCache | None = None,
    start: int = 0,
) -> Tensor:
    states = caches.continue_from(network, header, ids.to(network.device), start=start)
    logits = network.logits(states.flatten(0, 1).index_select(0, places.to(states.device))).float()
    return -torch.nn.functional.cross_entropy(
        logits, targets.to(logits.device), ignore_index=IGNORED, reduction="none"
    )


def reply_log_probabilities(network: Network, examples: Sequence[Example], *, share: bool = True) -> Tensor:
    """The log probability of every reply token, example after example, by teacher forcing.

    With `share`, a header that the prompts have in common is computed once.
    """
    prompts = [example.prompt for example in examples]
    # A recurrent cache is written in place, which gradients cannot pass through.
    share = share and caches.attends_to_everything(network)
    shared = header_length(prompts, limit=min(map(len, prompts)) - 1) if share else 0
    header = caches.read_header(network, prompts[0][:shared])
    return log_probabilities(network, *laid_out(examples, start=shared), header=header, start=shared)
