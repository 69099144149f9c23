"""The table `concept`. Its fields are explained in `suite/fixtures/studies/own.toml`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from stillface.study.fields import Section, Text, Whole
from stillface.study.narratives import emotion_name


class ConceptFiles(Section):
    prompts: Path
    instructions: Path | None = None
    questions: Path | None = None
    texts: Path | None = None
    pairs: Path | None = None
    rubric: Path | None = None
    anchors: Path | None = None


class ConceptSettings(Section):
    name: Annotated[Text, AfterValidator(emotion_name)]
    expect: Literal["rise", "fall"]
    directions_from: Literal["replies", "texts"]
    scale: tuple[Whole, Whole] = (0, 5)
    stimuli: ConceptFiles
