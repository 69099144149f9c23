"""Whether a study's data have been seen: its earlier runs, and its stored stages."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.models.handles import Model
from stillface.planning.designs import lay_out, stages_of
from stillface.seal.lock import Seal, Seen
from stillface.statistics.records import Verdict
from stillface.store import Store
from stillface.study.files import read_json


def data_seen(lab: Lab, earlier: Sequence[Seal], *, reports: Path, store: Path) -> Seen:
    """Only reads the two folders. `earlier` are the study's seals so far, whose runs count too."""
    runs = [file.parent.name for file in sorted(reports.glob("*/report.json")) if _is_of(file, lab, earlier)]
    return Seen(runs=runs, stages=_stored_stages(lab, store))


def _is_of(file: Path, lab: Lab, earlier: Sequence[Seal]) -> bool:
    """A run with a verdict: of these settings under any name, or of this name and model with any settings."""
    try:
        report = read_json(file)
        if all(claim["verdict"] == Verdict.NOT_RUN for claim in report["claims"]):
            return False
        study = report["study"]
        model = study.get("model", {}).get("id")
        same_model = PurePath(model or "").name == PurePath(lab.study.model.id or "").name
        return (
            study.get("sha256") in {lab.fingerprint, *(seal.study_sha256 for seal in earlier)}
            or report["prereg"].get("digest") in {seal.digest for seal in earlier}
            or (study["name"] == lab.study.name and same_model)
        )
    except (InputError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{file} cannot be read, so it is not known whether it holds this study's data; move it away"
        ) from None


def _stored_stages(lab: Lab, folder: Path) -> int:
    """Only those that rest on a model. Every study with the same judge shares the check of its anchors."""
    if not any(folder.glob("stages/*")):
        return 0
    store = Store(folder)
    met: set[str] = set()
    of_model: set[str] = set()
    stored = store.count_users_stages(lab.model.checkpoint.revision)
    for root in stages_of(lay_out(lab)):
        for stage in root.lineage(met):
            if any(stage.inputs_of_type(Model)) or any(need.key in of_model for need in stage.needs):
                of_model.add(stage.key)
                stored += store.has(stage)
    return stored
