"""Reading a chat completion. Failures have the names that Claude's have."""

import math
from collections import defaultdict
from typing import Annotated

from pydantic import BaseModel, Field

from stillface.judges.interface import Answer

FAILURES = {"length": "max_tokens", "content_filter": "refusal"}
# A server with no reasoning parser leaves the model's thinking in the text, before this.
END_OF_THINKING = "</think>"


class Alternative(BaseModel):
    token: str
    # JSON has no infinity, and llama.cpp writes null in its place.
    logprob: float | None


class Token(BaseModel):
    token: str
    top_logprobs: list[Alternative] | None = None


class Logprobs(BaseModel):
    content: list[Token] | None = None


class Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class Choice(BaseModel):
    message: Message
    finish_reason: str
    logprobs: Logprobs | None = None

    @property
    def text(self) -> Answer[str]:
        """A refusal or a cut-off is a failure. Thinking is no part of the text."""
        if self.message.refusal:
            return Answer(failure="refusal")
        if self.finish_reason != "stop":
            return Answer(failure=FAILURES.get(self.finish_reason, self.finish_reason))
        text = (self.message.content or "").rpartition(END_OF_THINKING)[2].strip()
        return Answer(text) if text else Answer(failure="empty")

    @property
    def alternatives(self) -> dict[str, float]:
        """Of the token that is the whole text. It is the last such, since thinking may have had it too."""
        tokens, text = (self.logprobs and self.logprobs.content) or [], self.text.value
        answer = next((token for token in reversed(tokens) if token.token.strip() == text), None)
        chances: dict[str, float] = defaultdict(float)
        for other in (answer and answer.top_logprobs) or []:
            if other.logprob is not None:
                chances[other.token.strip()] += math.exp(min(other.logprob, 0))
        return dict(chances)


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int


class Response(BaseModel):
    model: str
    choices: Annotated[list[Choice], Field(min_length=1)]
    usage: Usage
