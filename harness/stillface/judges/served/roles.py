"""A model behind a server as judge, coder and rewriter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from stillface.judges import prompts
from stillface.judges.interface import Answer, Code, Cost, Exchange, Scale
from stillface.judges.prompts import Escape, Example
from stillface.judges.reading import read_code, read_score, weighted_score
from stillface.judges.served.service import Completion, Service
from stillface.store import Work, digest


@dataclass(frozen=True)
class ServedRole:
    service: Service
    # Assumed: what the model writes besides its answer, such as its thinking.
    extra_tokens: ClassVar[int]

    @property
    def identity(self) -> dict[str, Any]:
        return self.service.identity

    @property
    def description(self) -> dict[str, Any]:
        return self.identity

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        return self.service.cost(count, read=read, written=written + self.extra_tokens)

    def check_ready(self) -> None:
        self.service.check_key()

    @property
    def _escape(self) -> Escape:
        return prompts.escaped if self.service.escapes else str


@dataclass(frozen=True)
class ServedJudge(ServedRole):
    # How many alternatives to ask for with each token of a score.
    logprobs: int = 0
    # Claude takes no temperature, and other servers round differently from one batch to the next.
    deterministic: ClassVar[bool] = False
    extra_tokens: ClassVar[int] = 49

    def check_scale(self, scale: Scale) -> None:
        prompts.check_rubric(scale)

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        self.check_scale(scale)
        messages = [prompts.about(scale.rubric, exchange, self._escape) for exchange in exchanges]
        # Many tokenizers write 10 as "1" and "0", and a server does not say what would have followed a "1".
        logprobs = self.logprobs if scale.high < 10 else 0
        return [
            _score(one, scale) for one in self.service.ask(work, messages, scoring=scoring, logprobs=logprobs)
        ]

    def code(
        self,
        work: Work,
        conversations: Sequence[Sequence[Exchange]],
        *,
        rubric: str,
        citing: int | None,
        scoring: int = 1,
    ) -> list[Answer[Code]]:
        asked = [
            prompts.coding_prompt(rubric, one, citing=citing, escape=self._escape) for one in conversations
        ]
        completions = self.service.ask(work, [message for message, _ in asked], scoring=scoring)
        return [read_code(one.text, spans) for one, (_, spans) in zip(completions, asked, strict=True)]


def _score(completion: Completion, scale: Scale) -> Answer[float]:
    """Log-probabilities refine a score. They never make one of a text that is not."""
    written = read_score(completion.text, scale)
    if written.failure or not completion.alternatives:
        return written
    return weighted_score({number: completion.alternatives.get(str(number), 0) for number in scale.numbers})


@dataclass(frozen=True)
class ServedRewriter(ServedRole):
    instruction: str
    examples: Sequence[Example] = ()
    extra_tokens: ClassVar[int] = 200

    @property
    def preamble(self) -> str:
        return "\n\n".join([*prompts.example_turns(self.instruction, self.examples), self.instruction])

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.service.identity, "instruction": digest(self.preamble)[:16]}

    @property
    def description(self) -> dict[str, Any]:
        """The instruction is the experiment's, and is among its stimuli."""
        return self.service.identity

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        messages = [prompts.about(self.instruction, exchange, self._escape) for exchange in exchanges]
        after = prompts.example_turns(self.instruction, self.examples)
        texts = [completion.text for completion in self.service.ask(work, messages, after=after)]
        return [Answer(prompts.unescaped(text.value)) if text.value else text for text in texts]
