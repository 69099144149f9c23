"""The tables `stimuli`, `prompts` and `corpus`. They are explained in `fixtures/studies/own.toml`."""

from pathlib import Path
from typing import Literal

from stillface.study.fields import Count, Fields, Score, Section
from stillface.suppression.release import layout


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
    replies: Path | None = None
    release: Path | None = None

    @classmethod
    def defaults_under(cls, defaults: Fields, chosen: Fields) -> Fields:
        """A clone of the authors' release replaces the default files, and none that was chosen."""
        clone = {**defaults, **chosen}.get("release")
        return {**defaults, **layout.stimulus_files(Path(clone))} if isinstance(clone, str) else defaults


class PromptSettings(Section):
    per_cell: Count | Literal["all"]


class CorpusSettings(Section):
    written: bool = False
    max_emotionality: Score
    min_competence: Score
