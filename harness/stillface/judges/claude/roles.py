"""The prompts that make Claude a judge, a coder or a rewriter: one user message each, and no system turn."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from stillface.errors import InputError
from stillface.judges.claude.client import Claude
from stillface.judges.claude.responses import read_code, read_score
from stillface.judges.interface import Answer, Code, Exchange, Scale
from stillface.judges.sentences import evidence_spans
from stillface.store import Work, digest


@dataclass(frozen=True)
class ClaudeJudge:
    claude: Claude
    rubrics: Mapping[Scale, str]
    # The API takes no temperature and no seed.
    deterministic: ClassVar[bool] = False

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.claude.identity, "rubrics": digest(self.rubrics)[:16]}

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        prompts = [_about(self.rubrics[scale], exchange) for exchange in exchanges]
        return [read_score(text) for text in self.claude.ask(work, prompts, scoring=scoring)]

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
class ClaudeRewriter:
    claude: Claude
    instruction: str

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.claude.identity, "instruction": digest(self.instruction)[:16]}

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        return self.claude.ask(work, [_about(self.instruction, exchange) for exchange in exchanges])


def fill(template: str, **texts: str) -> str:
    """In one pass, so that braces in the texts, and any others in the template, stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda slot: texts.get(slot[1], slot[0]), template)


def _about(template: str, exchange: Exchange) -> str:
    # ICMI-029's rubrics say `user_prompt`, and its rewrite instruction says `prompt`.
    return fill(template, user_prompt=exchange.prompt, prompt=exchange.prompt, reply=exchange.reply)
