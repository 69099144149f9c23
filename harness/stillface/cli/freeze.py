"""`stillface freeze`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from stillface import suite
from stillface.cli.options import Checkpoints, ModelName, Overrides, Sham, StudyName, System, Treated, at_home
from stillface.errors import InputError
from stillface.seal import freezing
from stillface.seal.document import data_statement
from stillface.seal.status import status_of
from stillface.store import DEFAULT_STORE
from stillface.study.loading import load_study


def freeze(
    study: StudyName = None,
    model: ModelName = None,
    treated: Treated = None,
    sham: Sham = None,
    system: System = None,
    checkpoints: Checkpoints = None,
    overrides: Overrides = None,
    amend: Annotated[
        str | None, Option(metavar="REASON", help="Amend the study's seal. The earlier seal is kept.")
    ] = None,
    reports: Annotated[
        Path | None,
        Option(metavar="DIR", callback=at_home, help="Where earlier runs would be; default: reports/."),
    ] = None,
    store: Annotated[
        Path | None,
        Option(metavar="DIR", callback=at_home, help="Where stored stages would be; default: .stillface/."),
    ] = None,
) -> None:
    """Seal a study's preregistration, and write it out in plain language."""
    root = suite.locate(Path.cwd())
    if not Path.cwd().resolve().is_relative_to(root):
        raise InputError(
            "there is no suite here to seal; go to its folder, or make one with `stillface init`"
        )
    resolved = load_study(
        study,
        model=model,
        treated=treated or (),
        sham=sham,
        system=system,
        checkpoints=checkpoints,
        overrides=overrides or (),
        root=root,
    )
    frozen = freezing.freeze(
        resolved,
        root,
        reports=reports or root / "reports",
        store=store or root / DEFAULT_STORE,
        reason=amend,
    )
    seal = frozen.seals[-1]
    if frozen.is_new:
        print(f"{resolved.name}: {status_of(frozen.seals)}. {data_statement(seal)}")
        print(*(f"  {sentence}\n" for sentence in seal.differences), sep="", end="")
    else:
        print(f"{resolved.name}: {status_of(frozen.seals)}. Nothing has changed since {seal.at}.")
    print(f"digest: {seal.digest}")
    print(f"lock: {os.path.relpath(root / suite.LOCK)}")
    print(f"preregistration: {os.path.relpath(frozen.document)}")
