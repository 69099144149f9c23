"""A prompt with its reply, and a batch of them as the tensors that teacher forcing needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stillface.models.chat import Chat

# A target that scores zero.
IGNORED = -100


@dataclass(frozen=True)
class Example:
    """The token ids of a prompt and its reply. Only the reply is scored, or trained on."""

    prompt: Sequence[int]
    reply: Sequence[int]

    @classmethod
    def of(cls, chat: Chat, prompt: str, reply: str, *, complete: bool) -> "Example":
        """From texts. Only a `complete` reply, which ended by itself, gets the end-of-turn token."""
        ids = chat.reply_ids(reply) + (chat.closing if complete else [])
        return cls(chat.prompt(prompt, room=len(ids)), ids)

    @property
    def tokens_read(self) -> int:
        """The input's length. The reply's last token is predicted, and is not an input."""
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


def count_reply_tokens(examples: Sequence[Example]) -> int:
    """The tokens that a loss on these examples is averaged over."""
    return sum(len(example.reply) for example in examples)
