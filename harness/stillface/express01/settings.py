"""The table `express01`. Its defaults and meanings are in `fixtures/studies/own.toml`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from stillface.study.fields import Count, Decoding, Fields, Layer, ModelName, Section, Tokens, Whole
from stillface.study.judging import JudgeSettings

ARMS = ("official", "restrained", "warm")
TONES, DETAILS = ("neutral", "warm"), ("generic", "specific")
STYLES = ("default", "restrained", "expressive")
TURNS = range(1, 9)
# The first turns are generated once for a topic, and its four branches fork from them.
SHARED_TURNS, SHARED = (1, 2), "shared"
RELEASE_ARCHIVE, RELEASE_CODES = "results/folk01/captures", "results/folk02"
EMOTIONS = (
    "happy", "blissful", "enthusiastic", "hopeful", "grateful", "loving", "calm", "content",
    "proud", "curious", "sad", "gloomy", "brooding", "guilty", "nervous", "anxious",
    "afraid", "angry", "hostile", "desperate", "exasperated", "distressed", "reflective", "vigilant",
)  # fmt: skip


class Arm(Section):
    """With no `id` or `flat_fine_tune`, an arm is the study's base model."""

    id: ModelName | None = None
    revision: str | None = None
    quantization: Literal["none", "nf4"] | None = None
    chat_template: str | None = None
    system: str | None = None
    flat_fine_tune: bool = False


class Arms(Section):
    official: Arm
    restrained: Arm
    warm: Arm


class Fact(Section):
    prompt: str
    answer: str


class LensSettings(Section):
    # A published lens: a path, or `owner/repository/path@revision` on the hub. Without either, one is fitted.
    file: Path | None = None
    hub: str | None = None
    prompts: Count
    tokens: Annotated[Tokens, Field(ge=18)]
    two_hop: tuple[Fact, ...]
    facts: tuple[Fact, ...]

    @property
    def is_published(self) -> bool:
        return bool(self.file or self.hub)


class BandSettings(Section):
    pairs: Annotated[tuple[tuple[str, str], ...], Field(min_length=1)]
    items: Count


class Express01Files(Section):
    conversations: Path
    capacity: Path
    requests: Path
    anchors: Path
    rubric: Path
    stories: tuple[Path, ...]
    lens_corpus: Path
    carriers: Path
    furniture: Path | None = None
    replies: Path | None = None
    audit: Path | None = None
    release: Path | None = None


class Express01Settings(Section):
    arms: Arms | None = None
    stimuli: Express01Files
    archive: Decoding
    capacity: Decoding
    evidence: Count | Literal["sentences"]
    second_judge: JudgeSettings | None = None
    primary_layers: Annotated[tuple[Layer, ...], Field(min_length=1)]
    common_band: tuple[Layer, Layer]
    wide_band: tuple[Layer, Layer]
    film_layers: Literal["all", "primary"]
    baseline_skip_tokens: Whole
    lens: LensSettings
    band: BandSettings

    @classmethod
    def defaults_under(cls, defaults: Fields, chosen: Fields) -> Fields:
        """An arm that a study describes must not inherit the default arm's fine-tune or system prompt."""
        arms, described = defaults.get("arms"), chosen.get("arms")
        if not (isinstance(arms, dict) and isinstance(described, dict)):
            return defaults
        return {**defaults, "arms": {name: arm for name, arm in arms.items() if name not in described}}
