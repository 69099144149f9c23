"""`stillface init`."""

import shlex
from pathlib import Path

from stillface import suite


def init(folder: Path) -> None:
    """Write the experiments, fixtures and studies into a folder, where they are yours to edit."""
    suite.copy_to(folder)
    print(f"Now: cd {shlex.quote(str(folder))} && pytest experiments/ -m prereg")
