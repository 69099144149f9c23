"""A study's fields for judges and rewriters. All but `kind` and `rescored` matter only to Claude."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, StrictInt, model_serializer

from stillface.study.fields import Count, Repeats, Section, Tokens

Dollars = Annotated[float, Field(ge=0)]
Effort = Literal["default", "low", "medium", "high", "xhigh", "max"]
# No password and no query, since the address is printed and archived.
ADDRESS = r"^https?://[^\s@?#/]+(/[^\s@?#]*)?$"
# As the context of a dump, it keeps only the fields that can change a result.
DECISIVE = "decisive"


class ClaudeSettings(Section):
    kind: str
    model: Annotated[str, Field(min_length=1)] = "claude-opus-5"
    # "default" leaves it out of the request.
    effort: Effort = "low"
    # Thinking counts against it.
    max_tokens: Tokens = 512
    base_url: Annotated[str, Field(pattern=ADDRESS)] | None = None

    # The rest change how an answer is fetched and paid for, and never the answer.
    batches: bool = False
    concurrency: Repeats = 16
    retries: Annotated[StrictInt, Field(ge=0, le=1_000)] = 6
    # For a million tokens of the default model.
    input_price: Dollars = 5.0
    output_price: Dollars = 25.0

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        fields = dump(self)
        if self.kind != "claude":
            # A report should not seem to name a model that was never asked.
            shown = {"kind", "rescored"}
        elif info.context == DECISIVE:
            shown = {"kind", "rescored", "model", "effort", "max_tokens", "base_url"}
        else:
            return fields
        return {name: value for name, value in fields.items() if name in shown}


class JudgeSettings(ClaudeSettings):
    kind: Literal["offline", "test", "claude"]
    rescored: Count = 100
    # For one run: the judge, the rewriter and the coders together.
    spending_cap: Dollars = 20.0


class RewriterSettings(ClaudeSettings):
    kind: Literal["offline", "claude"]
    effort: Effort = "default"
    max_tokens: Tokens = 3000
