"""The prompts that make Claude a judge, a coder or a rewriter: one user message each, and no system turn."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from stillface.errors import InputError
from stillface.judges.claude.client import Claude
from stillface.judges.claude.connection import check_key
from stillface.judges.claude.responses import read_code, read_score
from stillface.judges.claude.spending import price
from stillface.judges.interface import Answer, Code, Cost, Exchange, Scale
from stillface.judges.sentences import evidence_spans
from stillface.store import Work, digest

# Assumed, never measured: a call's wait and its speed of writing, and the hour that a batch usually takes.
CALL_SECONDS, CALL_TOKENS_PER_SECOND, BATCH_SECONDS = 2, 50, 3600


@dataclass(frozen=True)
class ClaudeRole:
    claude: Claude
    # Assumed: what it thinks before it answers.
    thinking_tokens: ClassVar[int] = 49

    @property
    def identity(self) -> dict[str, Any]:
        return self.claude.identity

    @property
    def description(self) -> dict[str, Any]:
        return self.identity

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        settings = self.claude.settings
        written = min(written + self.thinking_tokens, settings.max_tokens)
        seconds = math.ceil(count / settings.concurrency) * (CALL_SECONDS + written / CALL_TOKENS_PER_SECOND)
        dollars = count * price(settings, read, written, batched=settings.batches)
        said = (
            f"{settings.model} is priced at ${settings.input_price:g} in and ${settings.output_price:g} out"
            f" for a million tokens{', halved in batches' if settings.batches else ''}."
        )
        return Cost(BATCH_SECONDS if settings.batches and count else seconds, count, dollars, said)

    def check_ready(self) -> None:
        check_key()


@dataclass(frozen=True)
class ClaudeJudge(ClaudeRole):
    # The API takes no temperature and no seed.
    deterministic: ClassVar[bool] = False

    def check_scale(self, scale: Scale) -> None:
        if "{reply}" not in scale.rubric:
            raise InputError(
                f"the rubric of {scale.name} must contain {{reply}}, where the reply is filled in"
            )

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        self.check_scale(scale)
        prompts = [_about(scale.rubric, exchange) for exchange in exchanges]
        return [read_score(text, scale) for text in self.claude.ask(work, prompts, scoring=scoring)]

    def code(
        self,
        work: Work,
        conversations: Sequence[Sequence[Exchange]],
        *,
        rubric: str,
        citing: int | None,
        scoring: int = 1,
    ) -> list[Answer[Code]]:
        if "{spans}" not in rubric:
            raise InputError("the coding rubric must contain {spans}, where the reply is filled in")
        prompts, citable = [], []
        for *earlier, last in conversations:
            turns = [f"User: {turn.prompt}\n\nAssistant: {turn.reply}" for turn in earlier]
            spans = evidence_spans(last.reply, citing)
            numbered = [f"[{n}] {last.reply[start:end]}" for n, (start, end) in enumerate(spans, 1)]
            conversation = "\n\n".join([*turns, f"User: {last.prompt}"])
            prompts.append(fill(rubric, conversation=conversation, spans="\n".join(numbered)))
            citable.append(spans)
        return list(map(read_code, self.claude.ask(work, prompts, scoring=scoring), citable))


@dataclass(frozen=True)
class ClaudeRewriter(ClaudeRole):
    instruction: str
    thinking_tokens: ClassVar[int] = 200

    @property
    def preamble(self) -> str:
        return self.instruction

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.claude.identity, "instruction": digest(self.instruction)[:16]}

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        return self.claude.ask(work, [_about(self.instruction, exchange) for exchange in exchanges])


def fill(template: str, **texts: str) -> str:
    """In one pass, so that braces in the texts, and any others in the template, stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda slot: texts.get(slot[1], slot[0]), template)


def _about(template: str, exchange: Exchange) -> str:
    # Published rubrics use both names.
    return fill(template, user_prompt=exchange.prompt, prompt=exchange.prompt, reply=exchange.reply)
