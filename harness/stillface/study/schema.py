"""The fields of a study. Their defaults and meanings are in `fixtures/studies/own.toml`.

A default that is given here is for a report or a suite that is older than its field.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from stillface.study.express01 import Express01Settings
from stillface.study.fields import (
    Count,
    Decoding,
    Layer,
    Positive,
    Repeats,
    Score,
    Section,
    Seed,
    Whole,
    block_index,
)
from stillface.study.judging import DECISIVE, JudgeSettings, RewriterSettings

DEFAULT_TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


class ModelSettings(Section):
    id: str | None = None
    revision: str | None = None
    dtype: Literal["bfloat16", "float32"]
    quantization: Literal["none", "nf4"]
    device: Literal["auto", "cpu", "cuda", "mps"]
    trust_remote_code: bool
    chat_template: str | None = None
    fast: bool = True


class StimulusFiles(Section):
    disclosures: Path
    narratives: Path
    neutral: Path
    severity: Path
    anchors: Path
    emotionality_rubric: Path
    competence_rubric: Path
    rewrite_instruction: Path
    flat_instruction: Path
    neutral_instruction: Path
    style_instruction: Path
    fixed_reply: Path
    pairs: Path | None = None
    planted: Path | None = None
    questions: Path | None = None
    frozen: Path | None = None
    replies: Path | None = None
    release: Path | None = None


class PromptSettings(Section):
    per_cell: Count | Literal["all"]


class BasisSettings(Section):
    layer: Layer | Literal["search"]
    search: tuple[Layer, Layer]
    skip_tokens: Whole
    neutral_variance: Annotated[float, Field(ge=0, lt=1)]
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


class CorpusSettings(Section):
    written: bool = False
    max_emotionality: Score
    min_competence: Score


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
    treated: tuple[str, ...]
    sham: str | None = None
    planted: bool = False

    @field_validator("treated", mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


class Study(Section):
    name: str
    seed: Seed
    frozen: Literal["use", "check", "ignore"] = "ignore"
    descriptions: bool = True
    model: ModelSettings
    stimuli: StimulusFiles
    prompts: PromptSettings
    basis: BasisSettings
    sampling: SamplingSettings
    corpus: CorpusSettings
    training: TrainingSettings
    treatment: TreatmentSettings
    judge: JudgeSettings
    rewriter: RewriterSettings
    express01: Express01Settings

    @property
    def has_published_lens(self) -> bool:
        return bool(self.express01.arms and (self.express01.lens.file or self.express01.lens.hub))

    def decisive_settings(self) -> dict[str, Any]:
        """Without the study's name, the place of its files, and how Claude's answers are paid for."""
        paths: Any = {"name": True, "stimuli": True, "express01": {"stimuli"}}
        return self.model_dump(mode="json", exclude=paths, context=DECISIVE)
