"""Models, judges and sampling in the words of a written preregistration."""

from pathlib import Path

from stillface.study.fields import Decoding
from stillface.study.judging import RoleSettings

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
