"""Where the suite (experiments, fixtures, studies and stimuli) lives, and copying it for a user."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from stillface.errors import InputError

PARTS = ("conftest.py", "pytest.ini", "experiments", "fixtures")
# What `stillface freeze` writes.
LOCK, PREREGISTRATIONS = "experiments/prereg.lock", "experiments/preregistrations"


def locate(near: Path | None = None) -> Path:
    """The user's own suite in or above `near`; otherwise the checkout's, or the one in the wheel."""
    package = Path(__file__).resolve().parent
    own = [near.resolve(), *near.resolve().parents] if near else []
    for folder in (*own, package.parents[1]):
        if (folder / "fixtures" / "studies").is_dir():
            return folder
    return package / "_suite"


def copy_to(folder: Path) -> None:
    """Write an editable copy of the suite. Nothing is overwritten."""
    try:
        if taken := [part for part in PARTS if os.path.lexists(folder / part)]:
            raise InputError(f"{folder} already has {', '.join(taken)}; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        # Copied aside first, so that a full disk leaves no half of a suite to block the next try.
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            for file in _files(locate()):
                (draft / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(locate() / file, draft / file)
            for part in PARTS:
                Path(draft, part).rename(folder / part)
        if not os.path.lexists(folder / ".gitignore"):
            (folder / ".gitignore").write_text(".stillface/\n__pycache__/\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the suite in {folder}: {error.strerror}") from None


def _files(root: Path) -> list[Path]:
    """The seal stays behind: the copy is its owner's to seal."""
    found = [file for part in PARTS for file in (root / part, *(root / part).rglob("*")) if file.is_file()]
    files = [file.relative_to(root) for file in found if file.suffix not in (".pyc", ".lock")]
    return [file for file in files if not file.is_relative_to(PREREGISTRATIONS)]


def without_home(value: Any, root: Path) -> Any:
    """Reports get shared, so paths in the suite are given from its root, and others from `~`."""
    if isinstance(value, dict):
        return {without_home(name, root): without_home(inner, root) for name, inner in value.items()}
    if isinstance(value, list):
        return [without_home(inner, root) for inner in value]
    if isinstance(value, str) and os.sep in value:
        for folder, short in ((root, ""), (Path.home(), "~/"), (Path.home().resolve(), "~/")):
            value = re.sub(rf"(?<![\w./]){re.escape(f'{folder}{os.sep}')}", short, value)
        return "~" if value == str(Path.home()) else value
    return value
