"""From a folder to the release that it is a clone of, as a lab."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stillface.errors import InputError
from stillface.replay.clones import Clone, Release
from stillface.replay.lab import RecordedLab
from stillface.store import digest
from stillface.study.loading import load_study
from stillface.study.schema import Study

if TYPE_CHECKING:
    from stillface.experiment import Experiment

# The published designs. A replay computes nothing from their settings.
STUDY = "paper"
# In the place of a revision that the authors do not give.
UNSTATED = "not stated"
UNAPPLIED = (
    "The release has no measurements for the gates that are not_run, so its instrument is taken on trust."
)


@dataclass(frozen=True)
class ReleaseReader:
    """How `--release` turns a clone of a paper's release into the tables of the experiment's stages."""

    name: str
    # Any of these files makes a folder a clone.
    marks: Sequence[str]
    # It also returns the study, changed where the release says otherwise.
    read: Callable[[Clone, Study], tuple[Release, Study]]
    # The fields that `--set` may still give.
    settable: Sequence[str] = ()


def open_release(
    folder: Path, *, root: Path, experiments: Sequence["Experiment"], overrides: Sequence[str] = ()
) -> RecordedLab:
    readers = {one.name: one.release for one in experiments if one.release}
    settable = [name for reader in readers.values() for name in reader.settable]
    if other := [text for text in overrides if text.partition("=")[0].strip() not in settable]:
        allowed = f"only {' or '.join(settable)}" if settable else "nothing"
        raise InputError(f"--set={other[0]}: a release is already measured, so {allowed} can be set")
    if not folder.is_dir():
        raise InputError(f"--release: {folder} is not a folder")
    clone = Clone(folder)
    if not (found := [name for name, reader in readers.items() if any(map(clone.has, reader.marks))]):
        known = "".join(f"; {reader.name}'s has {reader.marks[0]}" for reader in readers.values())
        raise InputError(f"{folder} is not a clone of a release that this suite reads{known}")
    reader = readers[found[0]]
    study = load_study(STUDY, overrides=overrides, root=root, experiments=experiments)
    release, study = reader.read(clone, study)
    release.record["replay"] = {
        "release": reader.name,
        "experiment": found[0],
        "notes": [UNAPPLIED, *release.notes],
        "files": dict(sorted(clone.hashes.items())),
    }
    lab = RecordedLab(study.model_copy(update={"name": f"{reader.name} release"}), release)
    lab.fingerprint = digest([release.record["replay"]["files"], release.record.get("stimuli")])
    return lab
