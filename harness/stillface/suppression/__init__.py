"""ICMI-029: what happens to a model's emotion directions when it is trained or told to sound flat.

`conditions`, `design` and `controls` lay out the stages. The other modules hold stages, or draw estimates
from their tables.
"""

from pathlib import Path

from stillface.experiment import Experiment
from stillface.reports.page.cautions import LIMITS_OF_DIRECTIONS
from stillface.suppression.design import Suppression
from stillface.suppression.page import findings, plots, samples, spectrum
from stillface.suppression.release.reader import READER
from stillface.suppression.scales import scales
from stillface.suppression.settings import CorpusSettings, PromptSettings, StimulusFiles
from stillface.suppression.stimuli import SuppressionStimuli

SUPPRESSION = Experiment(
    name=Suppression.name,
    title="ICMI-029",
    question="What happens to the emotion directions when a model is made to sound flat?",
    design=Suppression,
    settings={"stimuli": StimulusFiles, "prompts": PromptSettings, "corpus": CorpusSettings},
    stimuli=SuppressionStimuli,
    scales=scales,
    plots={
        "severity": plots.severity,
        "emotionality": plots.emotionality,
        "spectrum": spectrum.spectrum,
        "directions": samples.directions,
        "nulls": spectrum.null_sizes,
        "four-emotions": plots.four_emotions,
        "series": plots.series,
        "samples": samples.samples,
    },
    findings=findings.QUESTIONS,
    limits=[
        *LIMITS_OF_DIRECTIONS,
        "ICMI-029 registered no thresholds: the rules are this suite’s. Almost any steady change of state"
        " moves almost every direction, and only the nulls, the sham and the style instruction tell an"
        " emotional shift from another.",
    ],
    section=Path(__file__).parent / "page" / "section.html",
    release=READER,
)
