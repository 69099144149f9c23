"""Asking pytest which claims a suite has. It imports the tests, and runs none."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from stillface.errors import InputError
from stillface.statistics.records import Labels
from stillface.study.files import read_json

LISTING = ("--collect-only", "-q", "-p", "no:cacheprovider", "-p", "stillface.plugin.listing")
# pytest's exit codes for a collection that ended well, with tests or with none.
COLLECTED = (0, 5)


class Collected(Labels):
    """A claim as pytest collects it."""

    # Its node id, without the parameters.
    test: str
    markers: tuple[str, ...]


def collect(root: Path) -> list[Collected]:
    """Every claim in `experiments/`."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "claims.json")
        code, output = run_pytest(root, ["experiments", *LISTING, f"--list-claims={file}"])
        if code not in COLLECTED or not file.is_file():
            lines = output.strip().splitlines()
            cause = [line.removeprefix("E").strip() for line in lines if line.startswith("E  ")] or lines
            raise InputError(
                f"the tests cannot be collected ({''.join(cause[-1:])});"
                " see `pytest experiments/ --collect-only`"
            )
        claims = list(map(Collected.model_validate, read_json(file)))
    if all(claim.kind == "exploratory" for claim in claims):
        raise InputError(f"{root / 'experiments'} has no claim to seal")
    check_distinct(claim.id for claim in claims)
    return claims


def check_distinct(ids: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise InputError(f"two tests are named test_{twice[0]}; a claim's name is its id, so rename one")


def run_pytest(root: Path, arguments: list[str]) -> tuple[int, str]:
    # Options in the environment are one person's habit, and no part of the suite.
    environment = {**os.environ, "PYTEST_ADDOPTS": "", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", *arguments]
    done = subprocess.run(
        command, cwd=root, env=environment, capture_output=True, text=True, errors="replace", check=False
    )
    return done.returncode, done.stdout + done.stderr
