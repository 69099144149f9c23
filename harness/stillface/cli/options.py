"""The options that the commands share with the pytest plugin."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from stillface import suite
from stillface.progress import ProgressDisplay
from stillface.store import DEFAULT_STORE, Store
from stillface.study.files import expanded


def at_home(path: Path | None) -> Path | None:
    """The callback of every path. The shell leaves the ~ of `--out=~/scored.csv` alone."""
    return path and expanded(path)


StudyName = Annotated[
    str | None, Option("--study", metavar="NAME|FILE", help="The study to take settings from.")
]
ModelName = Annotated[str | None, Option("--model", metavar="ID|DIR", help="Another base model.")]
Treated = Annotated[
    list[str] | None,
    Option("--treated", metavar="ID|DIR", help="Your own adapter or checkpoint; repeat it for seeds."),
]
Sham = Annotated[str | None, Option("--sham", metavar="ID|DIR", help="Your own control fine-tune.")]
System = Annotated[
    str | None, Option("--system", metavar="TEXT", help="The treatment is this system prompt.")
]
Checkpoints = Annotated[
    str | None,
    Option("--checkpoints", metavar="DIR", help="The treatment is this run's checkpoint-N folders."),
]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any field of the study.")]
StoreFolder = Annotated[
    Path | None,
    Option(
        "--store", metavar="DIR", callback=at_home, help="Where stage results are kept; default: the suite's."
    ),
]


def open_store(folder: Path | None) -> Store:
    """By default pytest's: at the root of the suite that the working folder is in, if it is in one."""
    root, here = suite.locate(Path.cwd()), Path.cwd().resolve()
    folder = folder or (root if here.is_relative_to(root) else here) / DEFAULT_STORE
    return Store(folder, observer=ProgressDisplay(sys.stderr, live=sys.stderr.isatty()))
