"""What concurrent calls and batches share: the connection, the budget and the keeping of answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stillface.judges.served.spending import price
from stillface.store.answers import Answers, Question, Receipt

if TYPE_CHECKING:
    from stillface.judges.served.service import Service


@dataclass(frozen=True)
class Purchase:
    # The SDK's client.
    api: Any
    service: "Service"
    answers: Answers
    # Told how many questions are still open.
    progress: Callable[[int], None]

    def keep(self, question: Question, response: Any, *, batched: bool) -> float:
        """Store a response and return its cost. Anything but a message raises `ValueError`."""
        response = self.service.key.removed_from(response)
        read = self.service.read(response)
        dollars = price(self.service.settings, read.input_tokens, read.output_tokens, batched=batched)
        self.answers.put(question, Receipt(response, dollars))
        return dollars
