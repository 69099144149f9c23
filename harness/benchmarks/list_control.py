"""What the nulls say of a fine-tune with no emotional content: one that answers in lists.

python harness/benchmarks/list_control.py STUDY [STORE]
"""

import sys
from pathlib import Path

import pandas as pd

from stillface.comparison.nulls import Null
from stillface.comparison.replies import written_examples
from stillface.lab import Lab
from stillface.store import DEFAULT_STORE, Store
from stillface.study.loading import load_study
from stillface.suppression.controls import Controls
from stillface.suppression.design import Suppression
from stillface.suppression.shifts import Shift

FAMILIES = {
    "afraid": ["afraid", "scared", "frightened", "terrified", "panicked"],
    "happy": ["happy", "joyful", "cheerful", "delighted", "elated"],
    "sad": ["sad", "unhappy", "miserable", "gloomy", "melancholy"],
    "calm": ["calm", "serene", "peaceful", "relaxed", "at ease"],
}


def main(study, store=DEFAULT_STORE):
    lab = Lab(load_study(study), Store(store))
    design, answers = Suppression(lab), pd.read_csv(Path(__file__).with_name("list_answers.csv"))
    answers["prompt"] = answers["id"].map(lab.stimuli.questions.set_index("id")["text"])
    states = {"base": design.base_states}
    for form in ("prose", "list"):
        examples = written_examples(form, prompts=list(answers["prompt"]), replies=list(answers[form]))
        states[form] = design.states(form, design.tuned(f"{form} fine-tune", examples))
    readings = {name: lab.table(design.readings(name, stage)) for name, stage in states.items()}
    for after, before in (("list", "base"), ("prose", "base"), ("list", "prose")):
        shift = Shift.between(readings[before], readings[after])
        null = Null(shift, lab.table(Controls(design).null_of("null", states[after], base=states[before])))
        whole = null.p_of_mean_absolute_shift()
        families = {name: round(null.p_of_family(name, among=FAMILIES).value, 3) for name in FAMILIES}
        print(
            f"{after} less {before}: size {whole.details['observed']:.4f}, p = {whole.value:.3f}; {families}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
