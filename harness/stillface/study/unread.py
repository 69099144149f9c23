"""Settings that only a judge or rewriter of another kind would read. The offline ones refuse them."""

import hashlib
from pathlib import Path

from stillface.errors import InputError
from stillface.study.files import read_text
from stillface.study.judging import RoleSettings
from stillface.study.schema import Study

# The bundled texts, which describe what the offline judge does. A copy of the suite may have edited them.
BUNDLED = {
    "emotionality_rubric": "1f63a8e6e5a9b14f",
    "competence_rubric": "d0c69df675c9fee0",
    "rubric": "6d047910a7d5601d",
}


def check_offline_judge(settings: RoleSettings, study: Study) -> None:
    _check_unset(settings, role="judge")
    if settings is study.judge:
        for name in ("emotionality_rubric", "competence_rubric"):
            _check_bundled(study, name, getattr(study.stimuli, name), role="judge")
    coders = (study.judge, study.express01.second_judge)
    if not any(coder and coder.kind not in ("offline", "test") for coder in coders):
        _check_bundled(study, "rubric", study.express01.stimuli.rubric, role="judge")


def check_offline_rewriter(study: Study) -> None:
    _check_unset(study.rewriter, role="rewriter")


def _check_unset(settings: RoleSettings, *, role: str) -> None:
    if given := settings.ignored_fields():
        raise InputError(
            f"{role}.{given[0]} is set, and the offline {role} would ignore it; set {role}.kind to local,"
            " openai or claude"
        )


def _check_bundled(study: Study, name: str, file: Path, *, role: str) -> None:
    """A release brings the authors' rubrics with its other texts, unasked."""
    if study.stimuli.release and file.is_relative_to(study.stimuli.release):
        return
    if hashlib.sha256(" ".join(read_text(file).split()).encode()).hexdigest()[:16] != BUNDLED[name]:
        raise InputError(
            f"{file} is not the bundled {name.replace('_', ' ')}, and the offline {role} reads none;"
            f" set {role}.kind to local, openai or claude"
        )
