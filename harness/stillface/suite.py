"""Where the suite (experiments, fixtures, studies and stimuli) lives, and copying it for a user."""

import os
import re
import runpy
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillface.errors import InputError, first_line

if TYPE_CHECKING:
    from stillface.experiment import Experiment

PARTS = ("conftest.py", "pytest.ini", "experiments", "fixtures")
# The list in conftest.py.
LISTED = "EXPERIMENTS"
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


def check_lists_experiments(root: Path) -> None:
    """From the text alone, since the imports of a suite that stillface 0.2 wrote would fail first."""
    if not (file := root / "conftest.py").is_file() or LISTED.encode() not in file.read_bytes():
        raise InputError(
            f"{file} does not list its {LISTED}; if stillface 0.2 wrote this suite, run `stillface init` in"
            " a new folder and move your own claims, studies and stimuli there"
        )


def experiments(root: Path) -> list["Experiment"]:
    """Those that the suite's conftest.py lists. This runs that file, as pytest would."""
    check_lists_experiments(root)
    sys.path.insert(0, str(root))
    try:
        names = runpy.run_path(str(root / "conftest.py"), run_name="conftest")
    except (ImportError, SyntaxError) as error:
        raise InputError(f"{root / 'conftest.py'} cannot be imported: {first_line(error)}") from None
    finally:
        sys.path.remove(str(root))
    return listed_in(names)


def listed_in(conftest: Mapping[str, Any]) -> list["Experiment"]:
    listed = conftest.get(LISTED)
    if not isinstance(listed, list | tuple) or not all(hasattr(one, "design") for one in listed):
        raise InputError(f"{LISTED} in conftest.py must be a list of stillface.experiment.Experiment")
    named = {
        "name": [one.name for one in listed],
        "table": [table for one in listed for table in one.tables],
        "plot": [plot for one in listed for plot in one.plots],
    }
    for what, names in named.items():
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two experiments in conftest.py have the {what} {twice[0]}")
    return list(listed)


def copy_to(folder: Path, files: Mapping[Path, bytes] | None = None) -> None:
    """Write an editable copy of the bundled suite, or of one with these files. Nothing is overwritten."""
    try:
        if taken := [part for part in PARTS if os.path.lexists(folder / part)]:
            raise InputError(f"{folder} already has {', '.join(taken)}; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        # Copied aside first, so that a full disk leaves no half of a suite to block the next try.
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            for file, data in (files or files_of(locate())).items():
                (draft / file).parent.mkdir(parents=True, exist_ok=True)
                (draft / file).write_bytes(data)
            for part in PARTS:
                Path(draft, part).rename(folder / part)
        if not os.path.lexists(folder / ".gitignore"):
            (folder / ".gitignore").write_text(".stillface/\n__pycache__/\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the suite in {folder}: {error.strerror}") from None


def files_of(root: Path) -> dict[Path, bytes]:
    """The seal stays behind: the copy is its owner's to seal."""
    found = [file for part in PARTS for file in (root / part, *(root / part).rglob("*")) if file.is_file()]
    files = [file.relative_to(root) for file in found if file.suffix not in (".pyc", ".lock")]
    return {file: (root / file).read_bytes() for file in files if not file.is_relative_to(PREREGISTRATIONS)}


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
