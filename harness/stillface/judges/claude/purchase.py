"""What concurrent calls and batches share: the connection, the budget and the keeping of answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stillface.judges.claude.connection import without_key
from stillface.judges.claude.responses import Response
from stillface.judges.claude.spending import Budget, price
from stillface.store.answers import Answers, Question, Receipt
from stillface.study.judging import ClaudeSettings

if TYPE_CHECKING:
    from anthropic import Anthropic


@dataclass(frozen=True)
class Purchase:
    api: "Anthropic"
    settings: ClaudeSettings
    answers: Answers
    budget: Budget
    # Told how many questions are still open.
    progress: Callable[[int], None]

    def keep(self, question: Question, response: Any, *, batched: bool) -> float:
        """Store a response and return its cost. Anything but a message raises `ValueError`."""
        response = without_key(response)
        usage = Response.model_validate(response).usage
        dollars = price(self.settings, usage.input_tokens, usage.output_tokens, batched=batched)
        self.answers.put(question, Receipt(response, dollars))
        return dollars
