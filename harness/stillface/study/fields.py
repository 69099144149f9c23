"""The kinds of value that a study's fields hold."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin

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
Text = Annotated[str, Field(pattern=r"\S")]
# A hub id or a folder. A seal records the weights behind it, as it records the contents behind a `Path`.
NAMES_A_MODEL = object()
ModelName = Annotated[str, NAMES_A_MODEL]

Fields = dict[str, Any]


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


def type_at(annotation: Any, name: str) -> Any:
    """The type of a table's field, or None if it has no such field."""
    for kind in types_in(annotation):
        if get_origin(kind) is dict:
            return get_args(kind)[1]
        if isinstance(kind, type) and not get_origin(kind) and name in getattr(kind, "model_fields", ()):
            return kind.model_fields[name].rebuild_annotation()  # type: ignore[attr-defined]
    return None


def types_in(annotation: Any) -> list[Any]:
    """The type itself, and all that it is made of: `Path` and `None` for `Path | None`."""
    return [annotation, *(inner for part in get_args(annotation) for inner in types_in(part))]


class Section(BaseModel):
    """A table of a study. A field that it does not declare is an error, and a `Path` is relative to its file.

    class BrevitySettings(Section):
        instruction: str
        prompts: Path
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def defaults_under(cls, defaults: Fields, chosen: Fields) -> Fields:
        """For a table whose defaults depend on what a study has chosen. Both are as they were written."""
        return defaults


class Decoding(Section):
    temperature: Annotated[float, Field(ge=0)]
    top_p: Share
    top_k: Whole
    max_new_tokens: Tokens
