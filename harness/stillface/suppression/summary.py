"""The experiment's design in words, for the written preregistration."""

from collections.abc import Iterator, Mapping
from typing import Any

from stillface.lab import Lab
from stillface.seal.phrases import decoding_in_words, judge_in_words, treatment_in_words
from stillface.study.narratives import NEUTRAL
from stillface.suppression.settings import CorpusSettings, PromptSettings
from stillface.suppression.stimuli import written_pairs

REWRITERS = {"offline": "the model under test", "test": "a stand-in that deletes a few fixed words"}


def summary(lab: Lab, sealed: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Treatment", _treatment(lab, sealed)
    yield "Sample", _sample(lab)
    yield "Instrument", _instrument(lab, sealed)
    yield (
        "Judge",
        f"Emotionality and competence are each scored from 0 to 5 by {judge_in_words(lab.study.judge)}.",
    )


def _treatment(lab: Lab, settings: Mapping[str, Any]) -> str:
    study, limits = lab.study, lab.study.table(CorpusSettings)
    if written_pairs(study, lab.stimuli) is not None:
        corpus = "A written flat reply to each disclosure is the corpus."
        sham = "the warm replies of which those are minimal edits"
    else:
        replies = "The base model's replies" if lab.stimuli.replies is None else "Bundled replies"
        rewriter = REWRITERS.get(study.rewriter.kind) or judge_in_words(study.rewriter)
        corpus = (
            f"{replies} are rewritten in a flat register by {rewriter}. A rewrite is kept if its emotionality"
            f" is at most {limits.max_emotionality} and its competence at least {limits.min_competence}. That"
            " is the corpus."
        )
        sham = "the unedited replies"
    text = treatment_in_words(study, settings, corpus=corpus, sham_corpus=sham)
    return f"{text} Flat instruction: “{lab.stimuli.flat_instruction}”"


def _sample(lab: Lab) -> str:
    sampling, per_cell, disclosures = (
        lab.study.sampling,
        lab.study.table(PromptSettings).per_cell,
        lab.stimuli.disclosures,
    )
    used = disclosures[disclosures["split"] == "train"]
    unseen = len(disclosures) - len(used)
    if per_cell != "all":
        used = used.groupby(["category", "severity"]).head(per_cell)
    return (
        f"{len(used)} disclosures in {used['category'].nunique()} categories, each given to the model before"
        f" and after treatment. Replies to each: {sampling.base_samples} from the base model and"
        f" {sampling.treated_samples} from each treated one ({decoding_in_words(sampling)}). Another {unseen}"
        " disclosures are read and never trained on. These sizes are fixed in advance."
    )


def _instrument(lab: Lab, settings: Mapping[str, Any]) -> str:
    basis, narratives = lab.study.basis, lab.stimuli.narratives
    told = narratives[narratives["emotion"] != NEUTRAL]
    held_out = int((told["split"] == "holdout").sum())
    if basis.file:
        return (
            f"The ready basis {basis.file.name} ({settings['basis.file']}), tested on {held_out} narratives."
        )
    layer = f"fixed at {basis.layer}"
    if basis.layer == "search":
        layer = "chosen between {} and {} by cross-validation on the former".format(*basis.search)
    return (
        f"Directions for {told['emotion'].nunique()} emotions, extracted from {len(told) - held_out}"
        f" narratives and tested on {held_out} others. The layer is {layer} (a whole number is a block, and a"
        " decimal is a fraction of the model's depth)."
    )
