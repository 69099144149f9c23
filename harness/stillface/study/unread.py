"""Settings and rubrics that only a chat model would read. The offline judge refuses to ignore them."""

import hashlib
from pathlib import Path

from stillface.errors import InputError
from stillface.study.files import read_text
from stillface.study.judging import RoleSettings


def check_unset(settings: RoleSettings, *, role: str) -> None:
    if given := settings.ignored_fields():
        raise InputError(
            f"{role}.{given[0]} is set, and the kind {settings.kind} would ignore it; set {role}.kind"
            " to local, openai or claude"
        )


def check_bundled(file: Path, *, name: str, sha256: str) -> None:
    """A bundled rubric describes what the offline judge does. A copy of the suite may have edited it."""
    if not hashlib.sha256(" ".join(read_text(file).split()).encode()).hexdigest().startswith(sha256):
        raise InputError(
            f"{file} is not the bundled {name}, and the offline judge reads none; set judge.kind to local,"
            " openai or claude"
        )
