"""The fields that all experiments share. Their defaults and meanings are in `fixtures/studies/own.toml`.

A default that is given here is for a report or a suite that is older than its field.
"""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BeforeValidator, Field, create_model

from stillface.errors import NotRun
from stillface.study.fields import (
    Count,
    Decoding,
    Layer,
    ModelName,
    Positive,
    Repeats,
    Section,
    Seed,
    Text,
    Whole,
    block_index,
)
from stillface.study.judging import DECISIVE, JudgeSettings, RewriterSettings

if TYPE_CHECKING:
    from stillface.experiment import Experiment

S = TypeVar("S", bound=Section)
ONE_OR_SEVERAL = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
DEFAULT_TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


class ModelSettings(Section):
    id: ModelName | None = None
    revision: str | None = None
    dtype: Literal["bfloat16", "float32"]
    quantization: Literal["none", "nf4"]
    device: Literal["auto", "cpu", "cuda", "mps"]
    trust_remote_code: bool
    chat_template: str | None = None
    fast: bool = True


class BasisSettings(Section):
    layer: Layer | Literal["search"]
    search: tuple[Layer, Layer]
    skip_tokens: Whole
    neutral_variance: Annotated[float, Field(ge=0, lt=1)] = 0
    file: Path | None = None
    sha256: str | None = None

    def candidates(self, depth: int) -> list[int]:
        """The blocks that are captured: the fixed one, or all those of the search."""
        if self.layer != "search":
            return [block_index(self.layer, depth)]
        first, last = sorted(block_index(layer, depth) for layer in self.search)
        return list(range(first, last + 1))


class SamplingSettings(Decoding):
    base_samples: Repeats
    treated_samples: Repeats

    @property
    def decoding(self) -> Decoding:
        return Decoding(**self.model_dump(include=set(Decoding.model_fields)))


class TrainingSettings(Section):
    rank: Annotated[Count, Field(le=4_096)]
    alpha: Positive
    dropout: Annotated[float, Field(ge=0, lt=1)]
    targets: Annotated[tuple[str, ...], Field(min_length=1)]
    learning_rate: Positive
    schedule: Literal["constant", "linear"] = "constant"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    weight_decay: Annotated[float, Field(ge=0)]
    clip_norm: Positive
    epochs: Repeats
    batch_size: Count
    checkpointing: bool


class TreatmentSettings(Section):
    seeds: Repeats
    treated: Annotated[tuple[ModelName, ...], ONE_OR_SEVERAL]
    sham: ModelName | None = None
    # System prompts, in the place of `treated` and of `sham`.
    system: Text | None = None
    sham_system: Text | None = None
    # A trainer's output folder. `load_study` lists its checkpoints in `steps`, and the last in `treated`.
    checkpoints: Path | None = None
    steps: tuple[ModelName, ...] = ()
    planted: bool = False

    @property
    def is_given(self) -> bool:
        """Whether the user brings the treatment, so that nothing is trained."""
        return bool(self.treated or self.system)


class Study(Section):
    """What `load_study` returns. Beside these fields it has a table for each of its suite's experiments."""

    # All those of the suite, whether or not this study includes them.
    experiments: ClassVar[tuple["Experiment", ...]] = ()

    name: str
    seed: Seed
    leave_out: Annotated[tuple[str, ...], ONE_OR_SEVERAL] = ()
    frozen: Literal["use", "check", "ignore"] = "ignore"
    frozen_folder: Path | None = None
    descriptions: bool = True
    model: ModelSettings
    basis: BasisSettings
    sampling: SamplingSettings
    training: TrainingSettings
    treatment: TreatmentSettings
    judge: JudgeSettings
    rewriter: RewriterSettings = RewriterSettings(kind="offline")

    def table(self, kind: type[S]) -> S:
        """An experiment's settings, by their class."""
        if found := [value for _, value in self if isinstance(value, kind)]:
            return found[0]
        raise NotRun(f"the {self.name} study has no table of {kind.__name__}")

    @property
    def configured(self) -> list["Experiment"]:
        """The experiments whose tables it has. One that it leaves out may still lend another its texts."""
        return [one for one in self.experiments if all(getattr(self, table) for table in one.tables)]

    @property
    def included(self) -> list["Experiment"]:
        return [one for one in self.configured if one.name not in self.leave_out]

    @property
    def left_out(self) -> dict[str, str]:
        """For each experiment that it does not include, a line that says how to turn it on."""
        lines = {}
        for one in (one for one in self.experiments if one not in self.included):
            absent = [f"[{table}]" for table in one.tables if not getattr(self, table)]
            step = f"give it the table {', '.join(absent)}" if absent else "take it out of leave_out"
            lines[one.name] = f"The {self.name} study leaves out {one.name}; to turn that on, {step}."
        return lines

    def recorded(self, **options: Any) -> dict[str, Any]:
        """As JSON, with no trace of the tables that it lacks."""
        fields = self.model_dump(mode="json", **options)
        return {name: value for name, value in fields.items() if value is not None}

    def decisive_settings(self) -> dict[str, Any]:
        """Without its name, what it leaves out, where its stimuli are, and how answers are paid for."""
        omitted: dict[str, Any] = dict.fromkeys(["name", "leave_out", "frozen_folder"], True)
        omitted["treatment"] = {"checkpoints"}
        for one in (one for one in self.experiments if one.stimuli):
            omitted |= {table: True if table == "stimuli" else {"stimuli"} for table in one.tables}
        return self.recorded(exclude=omitted, context=DECISIVE)


@cache
def study_type(*experiments: "Experiment") -> type[Study]:
    """`Study`, with an optional field for each table of these experiments."""
    tables: Any = {name: (kind | None, None) for one in experiments for name, kind in one.tables.items()}
    kind: type[Study] = create_model("Study", __base__=Study, **tables)
    kind.experiments = experiments
    return kind
