"""The kinds of value that a study's fields hold."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt

from stillface.errors import InputError

# Each upper limit is well above real use, and stops a slip of the keyboard before it costs hours.
Count = Annotated[StrictInt, Field(ge=1, le=1_000_000)]
# Samples, fine-tunes, epochs and the like, which multiply all the work after them.
Repeats = Annotated[StrictInt, Field(ge=1, le=1_000)]
Tokens = Annotated[StrictInt, Field(ge=1, le=200_000)]
Whole = Annotated[StrictInt, Field(ge=0, le=1_000_000)]
# The largest whole number that TOML holds.
Seed = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Score = Annotated[StrictInt, Field(ge=0, le=5)]
# A whole number is a block, counted from 0; a decimal is a fraction of the model's depth.
Layer = Annotated[StrictInt, Field(ge=0)] | Annotated[StrictFloat, Field(ge=0, le=1)]


def block_index(layer: float, depth: int) -> int:
    """The block that a study's layer names in a model of `depth` blocks."""
    if isinstance(layer, float):
        # 0.7 * 40 is a hair under 28.
        return min(int(layer * depth + 1e-9), depth - 1)
    if layer >= depth:
        raise InputError(f"layer {layer} is beyond this model's blocks, 0 to {depth - 1}")
    return layer


def dotted(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings by their dotted names, as `--set` takes them. Those that are unset are left out."""
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Decoding(Section):
    temperature: Annotated[float, Field(ge=0)]
    top_p: Share
    top_k: Whole
    max_new_tokens: Tokens
