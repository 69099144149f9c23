"""A study's design in words: its models, sizes and judges."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stillface.lab import Lab
from stillface.study.express01 import Arm
from stillface.study.fields import Decoding
from stillface.study.judging import RoleSettings
from stillface.study.stimuli import NEUTRAL, written_pairs

JUDGES = {
    "offline": "the offline judge (a small sentence encoder with heads fitted on model-labelled examples)",
    "test": "the test judge (a fixed count that rehearses the pipeline and measures nothing)",
}


def design_of(lab: Lab, settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Headed paragraphs. `settings` are the sealed ones, which name each model exactly."""
    study, model = lab.study, lab.study.model
    precision = model.dtype + (", with 4-bit weights" if model.quantization == "nf4" else "")
    base = _model(model.id, settings["model.id"], model.revision)
    yield "Model", f"{base}, in {precision}. All randomness derives from the seed {study.seed}."
    yield "Treatment", _treatment(lab, settings)
    yield "Sample", _sample(lab)
    yield "Instrument", _instrument(lab, settings)
    yield "Judge", f"Emotionality and competence are each scored from 0 to 5 by {_judge(study.judge)}."
    if study.express01.arms:
        yield "Express01", _express01(lab, settings)
    else:
        yield "Express01", "The study names no arms for it, so its claims will be reported as not run."


def _model(given: str | None, sealed: str, revision: str | None = None) -> str:
    if sealed.startswith("sha256:"):
        return f"The folder {Path(given or '').name} ({sealed})"
    return f"{sealed} at revision {revision}" if revision else sealed


def _judge(judge: RoleSettings) -> str:
    if judge.kind == "local":
        return Path(judge.model).name if judge.model else "the model under test"
    return JUDGES.get(judge.kind) or f"{judge.model} (effort: {judge.effort})"


def _decoding(decoding: Decoding) -> str:
    how = f"at temperature {decoding.temperature:g}" if decoding.temperature else "decoded greedily"
    return f"up to {decoding.max_new_tokens} tokens, {how}"


def _treatment(lab: Lab, settings: Mapping[str, Any]) -> str:
    study, treatment, training = lab.study, lab.study.treatment, lab.study.training
    fine_tunes = (
        f"Independent fine-tunes on it: {treatment.seeds} (LoRA of rank {training.rank}; epochs:"
        f" {training.epochs}; learning rate: {training.learning_rate:g}, {training.schedule})."
    )
    if treatment.treated:
        models = "; ".join(map(_model, treatment.treated, settings["treatment.treated"]))
        text, control = f"The base model is compared with: {models}.", "none"
    elif written_pairs(study, lab.stimuli) is not None:
        text = f"A written flat reply to each disclosure is the corpus. {fine_tunes}"
        control = "a fine-tune on the warm replies of which those are minimal edits"
    else:
        replies = "The base model's replies" if lab.stimuli.replies is None else "Bundled replies"
        rewriter = "the model under test" if study.rewriter.kind == "offline" else _judge(study.rewriter)
        text = (
            f"{replies} are rewritten in a flat register by {rewriter}. A rewrite is kept if its emotionality"
            f" is at most {study.corpus.max_emotionality} and its competence at least"
            f" {study.corpus.min_competence}. That is the corpus. {fine_tunes}"
        )
        control = "a fine-tune on the unedited replies"
    if treatment.sham:
        control = _model(treatment.sham, settings["treatment.sham"])
    return f"{text} Control treatment: {control}. Flat instruction: “{lab.stimuli.flat_instruction}”"


def _sample(lab: Lab) -> str:
    sampling, per_cell, disclosures = lab.study.sampling, lab.study.prompts.per_cell, lab.stimuli.disclosures
    used = disclosures[disclosures["split"] == "train"]
    unseen = len(disclosures) - len(used)
    if per_cell != "all":
        used = used.groupby(["category", "severity"]).head(per_cell)
    return (
        f"{len(used)} disclosures in {used['category'].nunique()} categories, each given to the model before"
        f" and after treatment. Replies to each: {sampling.base_samples} from the base model and"
        f" {sampling.treated_samples} from each treated one ({_decoding(sampling)}). Another {unseen}"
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


def _express01(lab: Lab, settings: Mapping[str, Any]) -> str:
    express01, stimuli = lab.study.express01, lab.express01_stimuli

    def described(name: str, arm: Arm) -> str:
        model = "the first treated model" if arm.flat_fine_tune else "the base model"
        if arm.id:
            model = _model(arm.id, settings[f"express01.arms.{name}.id"], arm.revision)
        return f"{name} is {model}" + (f", with the system prompt “{arm.system}”" if arm.system else "")

    arms = "; ".join(described(name, arm) for name, arm in express01.arms or ())
    replies = f"Each arm answers {len(stimuli.script)} scripted turns ({_decoding(express01.archive)})."
    if express01.stimuli.release or stimuli.replies is not None:
        replies = "The conversations' replies are given, not generated."
    coders = " and by ".join(map(_judge, filter(None, [lab.study.judge, express01.second_judge])))
    return (
        f"Three arms: {arms}. {replies} Each also answers {len(stimuli.capacity)} requests that test its"
        f" capacity for expression ({_decoding(express01.capacity)}). Expression is coded by {coders}."
    )
