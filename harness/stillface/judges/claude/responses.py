"""Reading a response. Whatever is not exactly an answer is a failure with a name, and never a value."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field, StrictInt, ValidationError

from stillface.judges.interface import Answer, Code, Scale

UNPARSABLE = "unparsable"
FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class Block(BaseModel):
    type: str
    text: str = ""


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int


class Response(BaseModel):
    model: str
    stop_reason: str
    content: list[Block]
    usage: Usage

    @property
    def text(self) -> Answer[str]:
        """A refusal or a cut-off fails under its stop reason. Thinking is no part of the text."""
        if self.stop_reason != "end_turn":
            return Answer(failure=self.stop_reason)
        text = "".join(block.text for block in self.content if block.type == "text").strip()
        return Answer(text) if text else Answer(failure="empty")


class Rating(BaseModel):
    intensity: Annotated[StrictInt, Field(ge=0, le=3)]
    evidence: list[StrictInt] = []


def read_score(text: Answer[str], scale: Scale) -> Answer[float]:
    if text.value is None:
        return Answer(failure=text.failure)
    is_score = text.value in map(str, range(scale.low, scale.high + 1))
    return Answer(float(text.value)) if is_score else Answer(failure=UNPARSABLE)


def read_code(text: Answer[str], spans: Sequence[tuple[int, int]]) -> Answer[Code]:
    if text.value is None:
        return Answer(failure=text.failure)
    fenced = FENCED.fullmatch(text.value)
    try:
        rating = Rating.model_validate_json(fenced[1] if fenced else text.value)
    except ValidationError:
        return Answer(failure=UNPARSABLE)
    if rating.intensity == 0:
        return Answer(Code(0))
    cited = sorted(set(rating.evidence))
    if len(cited) not in (1, 2) or cited[0] < 1 or cited[-1] > len(spans):
        return Answer(failure="invalid_evidence")
    return Answer(Code(rating.intensity, tuple(spans[number - 1] for number in cited)))
