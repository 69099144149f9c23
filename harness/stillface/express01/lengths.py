"""Whether Express01's texts fit the model. Only the tokenizer is loaded."""

from stillface.errors import InputError
from stillface.express01.emotions import SINKS
from stillface.express01.settings import Express01Settings
from stillface.express01.stimuli import Express01Stimuli, place_of
from stillface.instruments.checks import find_misfit
from stillface.models.handles import Model


def check_lengths(model: Model, settings: Express01Settings, stimuli: Express01Stimuli) -> None:
    """Each text by itself. A conversation's whole length depends on replies that are not yet made."""
    replies = [] if stimuli.replies is None else stimuli.replies["reply"]
    capacity = stimuli.capacity[["user", "expressive", "plain"]].to_numpy().ravel()
    read = [*stimuli.script["user"], *replies, *capacity, *stimuli.lens_corpus]
    raw = list(stimuli.stories["text"])
    search = find_misfit(
        "Express01 lengths", model=model, answered=[], read=read, raw=raw, room=0, skip=SINKS
    )
    if misfit := model.store.get(search).facts:
        raise InputError(f"{place_of(misfit['text'], settings.stimuli)}: {misfit['problem']}")
