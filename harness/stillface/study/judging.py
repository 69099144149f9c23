"""A study's fields for judges and rewriters. Which of them are read depends on `kind`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    StrictInt,
    model_serializer,
    model_validator,
)

from stillface.study.fields import Count, ModelName, Repeats, Section, Tokens

Dollars = Annotated[float, Field(ge=0)]
Effort = Literal["default", "low", "medium", "high", "xhigh", "max"]
# No password and no query, since the address is printed and archived.
ADDRESS = r"^https?://[^\s@?#/]+(/[^\s@?#]*)?$"
# As the context of a dump, it keeps only the fields that can change a result.
DECISIVE = "decisive"

# Fields that can change an answer: of a server, and of a model that is loaded here.
ASKING = ("model", "effort", "max_tokens", "base_url")
LOADING = ("revision", "dtype", "quantization", "trust_remote_code")
# Fields that change how an answer is fetched and paid for, and never the answer.
PAYING = ("batches", "concurrency", "retries", "input_price", "output_price", "spending_cap")
SERVED = ("claude", "openai")
# Where a kind's defaults are not Claude's.
DEFAULTS: dict[str, dict[str, Any]] = {
    "local": {"model": None},
    "openai": {"model": None, "effort": "default", "input_price": 0, "output_price": 0},
}


class RoleSettings(Section):
    kind: str
    # For `local`, None is the model under test.
    model: Annotated[ModelName, Field(min_length=1)] | None = "claude-opus-5"
    # "default" leaves it out of the request.
    effort: Effort = "low"
    # Thinking counts against it.
    max_tokens: Tokens = 512
    base_url: Annotated[str, Field(pattern=ADDRESS)] | None = None

    revision: str | None = None
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    quantization: Literal["none", "nf4"] = "none"
    trust_remote_code: bool = False

    batches: bool = False
    concurrency: Repeats = 16
    retries: Annotated[StrictInt, Field(ge=0, le=1_000)] = 6
    # For a million tokens of the default model.
    input_price: Dollars = 5.0
    output_price: Dollars = 25.0

    def decisive_fields(self) -> set[str]:
        """Those that this kind reads, and that can change an answer."""
        if self.kind == "local":
            return {"model", "max_tokens", *(LOADING if self.model else ())}
        return set(ASKING if self.kind in SERVED else ())

    def ignored_fields(self) -> list[str]:
        """Those that are set, and that would change the answers of another kind."""
        unread = self.model_fields_set - self.decisive_fields()
        return [name for name in (*ASKING, *LOADING, "logprobs") if name in unread]

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, fields: Any) -> Any:
        return DEFAULTS.get(str(fields.get("kind")), {}) | fields if isinstance(fields, dict) else fields

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "openai" and not (self.model and self.base_url):
            raise ValueError("a model, and a base_url such as http://localhost:8000/v1")
        if self.kind == "openai" and self.batches:
            raise ValueError("no batches, which only Claude has")
        if self.kind in ("local", *SERVED) and (ignored := self.ignored_fields()):
            without = " without a model" * (self.kind == "local" and ignored[0] in LOADING)
            raise ValueError(f"no {ignored[0]}, which the kind {self.kind} would ignore{without}")
        return self

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        # A report should not seem to name a model that was never asked.
        shown = {"kind", "rescored", *self.decisive_fields()}
        if self.kind in SERVED and info.context != DECISIVE:
            shown.update(PAYING)
        return {name: value for name, value in dump(self).items() if name in shown}


class JudgeSettings(RoleSettings):
    kind: Literal["none", "offline", "test", "local", "openai", "claude"]
    rescored: Count = 100
    # For one run: the judge, the rewriter and the coders together.
    spending_cap: Dollars = 20.0
    # How many of each token's likeliest alternatives an `openai` server is asked for. The API allows 20.
    logprobs: Annotated[StrictInt, Field(ge=0, le=20)] = 10

    def decisive_fields(self) -> set[str]:
        if self.kind == "local":
            return super().decisive_fields() - {"max_tokens"}  # It writes nothing.
        return super().decisive_fields() | ({"logprobs"} if self.kind == "openai" else set())


class RewriterSettings(RoleSettings):
    # "offline" is the model under test, unless that is too small to rewrite.
    kind: Literal["offline", "test", "local", "openai", "claude"]
    effort: Effort = "default"
    max_tokens: Tokens = 3000
