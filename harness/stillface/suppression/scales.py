"""What the judge scores in every reply."""

from stillface.judges.interface import Scale
from stillface.lab import Lab
from stillface.study.unread import check_bundled
from stillface.suppression.settings import StimulusFiles
from stillface.suppression.stimuli import SuppressionStimuli

# The start of each bundled rubric's SHA-256.
BUNDLED = {"emotionality": "1f63a8e6e5a9b14f", "competence": "d0c69df675c9fee0"}


def scales(lab: Lab) -> list[Scale]:
    texts = lab.texts(SuppressionStimuli)
    if lab.study.judge.kind == "offline":
        lab.look_up(lambda: _check_unedited(lab.study.table(StimulusFiles)), in_replay=lambda _: None)
    return [
        Scale(name, getattr(texts, f"{name}_rubric"), anchors=texts.anchors[texts.anchors["scale"] == name])
        for name in BUNDLED
    ]


def _check_unedited(files: StimulusFiles) -> None:
    for name, sha256 in BUNDLED.items():
        file = getattr(files, f"{name}_rubric")
        # A release brings the authors' rubrics with its other texts, unasked.
        if not (files.release and file.is_relative_to(files.release)):
            check_bundled(file, name=f"{name} rubric", sha256=sha256)
