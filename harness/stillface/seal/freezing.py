"""Sealing a study, and amending its seal. No seal is ever replaced or removed."""

import subprocess
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.seal.collecting import collect
from stillface.seal.contents import current_contents
from stillface.seal.differences import Differences, compare
from stillface.seal.document import document, place_of
from stillface.seal.files import suite_files
from stillface.seal.lock import Contents, Seal, checksum, read_lock, write_lock, write_whole
from stillface.seal.seen import data_seen
from stillface.seal.source import Source
from stillface.store import Store
from stillface.study.schema import Study


@dataclass(frozen=True)
class Frozen:
    seals: list[Seal]
    document: Path
    # False if the study was already sealed as it is.
    is_new: bool


def freeze(study: Study, root: Path, *, reports: Path, store: Path, reason: str | None = None) -> Frozen:
    """With a `reason`, an amendment. `reports` and `store` are searched for data, and never written."""
    if not study.model.id:
        raise InputError("the study names no model; give --model=ID_OR_FOLDER")
    if reason is not None and not reason.strip():
        raise InputError("an amendment needs a reason: --amend='why the plan changed'")
    # Two studies sealed at once must both end up in the lock.
    turn = FileLock(Path(tempfile.gettempdir(), f"stillface-freeze-{checksum(str(root.resolve()))[:16]}"))
    with turn, tempfile.TemporaryDirectory() as scratch:
        studies = read_lock(root)
        seals = studies.get(study.name, [])
        if reason and not seals:
            raise InputError(f"the study {study.name} has no seal to amend; leave out --amend")
        lab = Lab(study, Store(scratch), root=root)
        source = Source(suite_files(root))
        contents = current_contents(lab, source, collect(root), strict=True)
        differences = _differences(study.name, seals, contents, source, amending=bool(reason))
        is_new = bool(differences.sentences or not seals)
        if is_new:
            seen = data_seen(lab, seals, reports=reports, store=store)
            commit, uncommitted = _git_state(root, contents.files)
            seal = Seal(
                digest=contents.digest,
                at=datetime.now(UTC).isoformat(timespec="seconds"),
                commit=commit,
                uncommitted=uncommitted,
                version=version("stillface"),
                # What was seen stays seen, though its reports be deleted.
                after_data=bool(seen.runs or seen.stages) or any(old.after_data for old in seals),
                seen=seen,
                reason=reason and " ".join(reason.split()),
                differences=differences.sentences,
                claims=differences.claims,
                study_sha256=lab.fingerprint,
                contents=contents,
            )
            seals = [*seals, seal]
        file = root / place_of(study.name, seals)
        if is_new or not file.exists():
            write_whole(file, document(lab, source, seals).encode())
        if is_new:
            try:
                write_lock(root, {**studies, study.name: seals})
            except InputError:
                # It would tell of a seal that was never made.
                file.unlink()
                raise
    return Frozen(seals, file, is_new)


def _differences(
    name: str, seals: list[Seal], contents: Contents, source: Source, *, amending: bool
) -> Differences:
    found = compare(seals[-1].contents, contents, source) if seals else Differences([], {})
    if amending and not found.sentences:
        raise InputError(f"nothing differs from the seal of {name}, so there is nothing to amend")
    if found.sentences and not amending:
        listed = "".join(f"\n  {sentence}" for sentence in found.sentences)
        raise InputError(
            f"the study {name} is already sealed, and differs from its seal. Give --amend=REASON to amend it,"
            f" or --set=name=NEW to seal this as another study.{listed}"
        )
    return found


def _git_state(root: Path, files: Collection[str]) -> tuple[str | None, bool]:
    """The commit, if there is one, and whether the sealed files or the studies differ from it."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
        return subprocess.run(command, cwd=root, capture_output=True, check=True).stdout.decode().strip()

    try:
        changed = git("status", "--porcelain", "--ignored", "--", *files)
        changed += git("status", "--porcelain", "--", "fixtures/studies", "fixtures/stimuli")
        return git("rev-parse", "--verify", "HEAD"), bool(changed)
    except (OSError, subprocess.CalledProcessError):
        return None, False
