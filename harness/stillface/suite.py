"""Where the suite (experiments, fixtures, studies and stimuli) lives, and copying it for a user."""

import shutil
from pathlib import Path

from stillface.errors import InputError

PARTS = ("conftest.py", "pytest.ini", "experiments", "fixtures")


def locate(near: Path | None = None) -> Path:
    """The user's own suite in or above `near`; otherwise the checkout's, or the one in the wheel."""
    package = Path(__file__).parent
    own = [near.resolve(), *near.resolve().parents] if near else []
    for folder in (*own, package.parents[1]):
        if (folder / "fixtures" / "studies").is_dir():
            return folder
    return package / "_suite"


def copy_to(folder: Path) -> None:
    """Write an editable copy of the suite. Nothing is overwritten."""
    if taken := [part for part in PARTS if (folder / part).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        source = locate() / part
        if source.is_dir():
            shutil.copytree(source, folder / part, ignore=shutil.ignore_patterns("__pycache__", "*.lock"))
        else:
            shutil.copyfile(source, folder / part)
