"""From a folder to the release that it is a clone of, as a lab."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stillface import provenance
from stillface.errors import InputError
from stillface.replay import express01, icmi029
from stillface.replay.clones import Clone, Release
from stillface.replay.lab import RecordedLab
from stillface.store import digest
from stillface.study.express01 import load_express01_stimuli
from stillface.study.loading import load_study
from stillface.study.schema import Study

# The published designs. A replay computes nothing from their settings.
STUDY = "paper"
# The one input that a replay can take: the authors coded no capacity output.
AUDIT = "express01.stimuli.audit"
UNSTATED = "not stated"
UNAPPLIED = (
    "The release has no measurements for the gates that are not_run, so its instrument is taken on trust."
)


def open_release(folder: Path, *, root: Path, overrides: Sequence[str] = ()) -> RecordedLab:
    if other := [text for text in overrides if text.partition("=")[0].strip() != AUDIT]:
        raise InputError(f"--set={other[0]}: a release is already measured, so only {AUDIT} can be set")
    if not folder.is_dir():
        raise InputError(f"--release: {folder} is not a folder")
    clone, study = Clone(folder), load_study(STUDY, overrides=overrides, root=root)
    if any(map(clone.has, icmi029.MARKS)):
        name, experiment, release = icmi029.NAME, "suppression", icmi029.read(clone, study)
        study = _changed(study, express01=_changed(study.express01, arms=None))
        release.record = {"model": {"id": study.model.id, "revision": UNSTATED, "blocks": icmi029.BLOCKS}}
    elif any(map(clone.has, express01.MARKS)):
        name, experiment, release = express01.NAME, "express01", express01.read(clone)
        study = _for_express01(study, release, folder)
    else:
        raise InputError(
            f"{folder} is a clone of neither release: ICMI-029's has {icmi029.MARKS[0]}, and Express01's"
            f" has {express01.MARKS[0]}. Give the folder that holds results/"
        )
    release.record["replay"] = {
        "release": name,
        "experiment": experiment,
        "notes": [UNAPPLIED, *release.notes],
        "files": dict(sorted(clone.hashes.items())),
    }
    lab = RecordedLab(_changed(study, name=f"{name} release"), release)
    lab.fingerprint = digest([release.record["replay"]["files"], release.record.get("stimuli")])
    return lab


def describe(lab: RecordedLab, root: Path) -> dict[str, Any]:
    """A ledger's `about`. The texts and the judge were the authors', and no seal came before their data."""
    return {
        **provenance.describe(lab, root),
        "prereg": {"status": "unsealed"},
        "stimuli": lab.source.record.get("stimuli", {}),
        "judge": {"name": "the authors'"},
        "rewriter": {"name": "the authors'"},
        "replay": lab.source.record["replay"],
    }


def _for_express01(study: Study, release: Release, folder: Path) -> Study:
    """It also completes the release's record, and adds the user's audit to its tables."""
    settings = study.express01
    if not settings.arms:
        raise InputError(f"the {STUDY} study must name Express01's arms, which the report describes")
    bare = dict.fromkeys(("adapter", "adapter_revision", "system"))
    arms = {
        name: {"id": arm.id, "revision": arm.revision or UNSTATED, "quantization": arm.quantization, **bare}
        for name, arm in settings.arms
    }
    official = {field: arms["official"][field] for field in ("id", "revision")}
    release.record = {
        "model": {**official, "blocks": express01.BLOCKS},
        "express01": {"arms": arms, "layers": express01.LAYERS},
    }
    if settings.stimuli.audit:
        release.tables["witness_audit"] = audit = load_express01_stimuli(settings.stimuli).audit
        release.record["stimuli"] = {"express01.audit": digest(audit)}
    return _changed(
        study,
        model=_changed(study.model, **official),
        basis=_changed(study.basis, layer="search"),
        express01=_changed(settings, stimuli=_changed(settings.stimuli, release=folder)),
    )


def _changed(settings: Any, **fields: Any) -> Any:
    return settings.model_copy(update=fields)
