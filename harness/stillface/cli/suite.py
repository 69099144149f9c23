"""`stillface init`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from stillface import suite
from stillface.cli.options import at_home


def init(folder: Annotated[Path, Argument(callback=at_home)]) -> None:
    """Write the experiments, fixtures and studies into a folder, where they are yours to edit."""
    suite.copy_to(folder)
    print(f"Now: cd {shlex.quote(str(folder))} && pytest experiments/ -m prereg")
