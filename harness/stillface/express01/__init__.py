"""Express01: can a cheap internal readout predict how expressive a reply will be?

`behaviour` and `design` lay out the stages. The other modules hold those stages, or draw estimates from their
tables.
"""

from pathlib import Path

from stillface.experiment import Experiment
from stillface.express01.contrasts import LIMITS
from stillface.express01.design import Express01
from stillface.express01.page import completions, findings, plots
from stillface.express01.release.reader import READER
from stillface.express01.settings import Express01Settings
from stillface.express01.stimuli import Express01Stimuli
from stillface.reports.page.cautions import LIMITS_OF_DIRECTIONS

EXPRESS01 = Experiment(
    name="express01",
    title="Express01",
    question="Can a cheap internal readout predict how expressive a reply will be?",
    design=Express01,
    settings=Express01Settings,
    stimuli=Express01Stimuli,
    plots={
        "held-out-errors": plots.probe_errors,
        "depth-profiles": plots.depth_profiles,
        "emotion-depths": plots.emotion_depths,
        "history": plots.history,
        "capacity": plots.capacity,
        "completions": completions.completions,
        "ribbons": completions.ribbon,
        "reels": completions.reels,
    },
    findings=findings.QUESTIONS,
    limits=[*LIMITS_OF_DIRECTIONS, f"Of Express01: {' '.join(LIMITS)}"],
    section=Path(__file__).parent / "page" / "section.html",
    release=READER,
)
