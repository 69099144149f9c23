"""`stillface directions`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from stillface.cli.options import ModelName, Overrides, StoreFolder, StudyName, at_home, open_store
from stillface.concept.design import Concept
from stillface.concept.estimates import held_out_accuracy
from stillface.errors import InputError
from stillface.instruments.published import directions_file
from stillface.lab import Lab
from stillface.seal.lock import write_whole
from stillface.study.loading import load_study


def directions(
    out: Annotated[Path, Option(metavar="FILE", callback=at_home, help="A new .safetensors file.")],
    study: StudyName = None,
    model: ModelName = None,
    overrides: Overrides = None,
    store: StoreFolder = None,
) -> None:
    """Export a concept suite's directions. `--set=basis.file=FILE` loads them again."""
    if out.suffix != ".safetensors" or os.path.lexists(out):
        raise InputError(f"--out={out} must end in .safetensors, and not exist yet")
    resolved = load_study(study, model=model, overrides=overrides or ())
    if Concept.name not in [experiment.name for experiment in resolved.configured]:
        raise InputError("this suite has no concept; make one with `stillface init DIR --concept=NAME`")
    concept = Concept(Lab(resolved, open_store(store)))
    concept.check()
    basis = concept.lab.store.get(concept.basis)
    write_whole(out, directions_file(basis, concept.base_model))
    for name in basis.table["direction"].unique():
        print(
            f"{name}: held-out accuracy {held_out_accuracy(basis.table, name).value:.1%}, where chance is 50%"
        )
    print(f"block {basis.facts['layer']}: {out}")
