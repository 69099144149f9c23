"""Reading what a chat model answered. Whatever is not an answer is a failure with a name, never a value."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BaseModel, Field, StrictInt, ValidationError

from stillface.judges.interface import Answer, Code, Scale

UNPARSABLE, OFF_SCALE = "unparsable", "off_scale"
FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
# With less probability than this on the scale's numbers, the model meant to say something else, such as a
# refusal. The cut-off is that of the persona vectors' judge (Chen et al., 2025).
LEAST_PROBABILITY = 0.25
HIGHEST_INTENSITY = 3


class Rating(BaseModel):
    intensity: Annotated[StrictInt, Field(ge=0, le=HIGHEST_INTENSITY)]
    evidence: list[StrictInt] = []


def weighted_score(probabilities: Mapping[int, float]) -> Answer[float]:
    """The mean of the scale's numbers, each weighted by the probability of answering with it."""
    total = sum(probabilities.values())
    if not total >= LEAST_PROBABILITY:  # NaN fails too.
        return Answer(failure=OFF_SCALE)
    return Answer(round(float(sum(number * share for number, share in probabilities.items()) / total), 3))


def read_score(text: Answer[str], scale: Scale) -> Answer[float]:
    if text.value is None:
        return Answer(failure=text.failure)
    is_score = text.value in map(str, scale.numbers)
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
