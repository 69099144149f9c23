"""Your own question: did a treatment move a concept's direction, by more than a generic drift?

`stillface init DIR --concept=NAME` writes a suite of this experiment alone, from the folder `suite/`.
"""

from pathlib import Path

from stillface.concept import page
from stillface.concept.design import Concept, scales
from stillface.concept.settings import ConceptSettings
from stillface.concept.stimuli import ConceptStimuli
from stillface.experiment import Experiment

CONCEPT = Experiment(
    name=Concept.name,
    title="Concept",
    question="What did the treatment do inside the model, and is that more than a generic drift?",
    design=Concept,
    settings=ConceptSettings,
    stimuli=ConceptStimuli,
    scales=scales,
    plots={"shifts": page.shifts, "series": page.series, "samples": page.samples},
    findings=page.QUESTIONS,
    limits=[
        "A direction is whatever tells its texts apart, which may be their length or their wording as much as"
        " the concept that names it.",
        "A reading is a correlate. It does not show that the model uses that direction.",
    ],
    section=Path(__file__).parent / "section.html",
)
