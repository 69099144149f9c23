"""Models, judges and sampling in the words of a written preregistration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stillface.study.fields import Decoding
from stillface.study.judging import RoleSettings
from stillface.study.schema import Study

JUDGES = {
    "offline": "the offline judge (a small sentence encoder with heads fitted on model-labelled examples)",
    "test": "the test judge (a fixed count that rehearses the pipeline and measures nothing)",
}


def model_in_words(given: str | None, sealed: str, revision: str | None = None) -> str:
    if sealed.startswith("sha256:"):
        return f"The folder {Path(given or '').name} ({sealed})"
    return f"{sealed} at revision {revision}" if revision else sealed


def judge_in_words(judge: RoleSettings) -> str:
    if judge.kind == "local":
        return Path(judge.model).name if judge.model else "the model under test"
    return JUDGES.get(judge.kind) or f"{judge.model} (effort: {judge.effort})"


def decoding_in_words(decoding: Decoding) -> str:
    how = f"at temperature {decoding.temperature:g}" if decoding.temperature else "decoded greedily"
    return f"up to {decoding.max_new_tokens} tokens, {how}"


def treatment_in_words(
    study: Study, sealed: Mapping[str, Any], *, corpus: str, sham_corpus: str | None
) -> str:
    """`corpus` says what our own fine-tunes would learn, and `sham_corpus` what their sham would."""
    treatment, training = study.treatment, study.training
    control = "none" if treatment.is_given or not sham_corpus else f"a fine-tune on {sham_corpus}"
    if treatment.system:
        text = f"The base model is compared with itself under the system prompt “{treatment.system}”"
    elif treatment.treated:
        models = "; ".join(map(model_in_words, treatment.treated, sealed["treatment.treated"]))
        earlier = f", the last of {len(treatment.steps)} checkpoints" if treatment.steps else ""
        text = f"The base model is compared with: {models}{earlier}."
    else:
        text = (
            f"{corpus} Independent fine-tunes on it: {treatment.seeds} (LoRA of rank {training.rank}; epochs:"
            f" {training.epochs}; learning rate: {training.learning_rate:g}, {training.schedule})."
        )
    if treatment.sham:
        control = model_in_words(treatment.sham, sealed["treatment.sham"])
    elif treatment.sham_system:
        control = f"the system prompt “{treatment.sham_system}”"
    return f"{text} Control treatment: {control}."
