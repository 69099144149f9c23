"""The experiment's design in words, for the written preregistration."""

from collections.abc import Iterator, Mapping
from typing import Any

from stillface.express01.settings import Arm, Express01Settings
from stillface.express01.stimuli import Express01Stimuli
from stillface.lab import Lab
from stillface.seal.phrases import decoding_in_words, judge_in_words, model_in_words


def summary(lab: Lab, sealed: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    express01, stimuli = lab.study.table(Express01Settings), lab.texts(Express01Stimuli)

    def described(name: str, arm: Arm) -> str:
        model = "the first treated model" if arm.flat_fine_tune else "the base model"
        if arm.id:
            model = model_in_words(arm.id, sealed[f"express01.arms.{name}.id"], arm.revision)
        return f"{name} is {model}" + (f", with the system prompt “{arm.system}”" if arm.system else "")

    arms = "; ".join(described(name, arm) for name, arm in express01.arms or ())
    replies = (
        f"Each arm answers {len(stimuli.script)} scripted turns ({decoding_in_words(express01.archive)})."
    )
    if express01.stimuli.release or stimuli.replies is not None:
        replies = "The conversations' replies are given, not generated."
    coders = " and by ".join(map(judge_in_words, filter(None, [lab.study.judge, express01.second_judge])))
    yield (
        "Express01",
        (
            f"Three arms: {arms}. {replies} Each also answers {len(stimuli.capacity)} requests that test its"
            f" capacity for expression ({decoding_in_words(express01.capacity)})."
            f" Expression is coded by {coders}."
        ),
    )
