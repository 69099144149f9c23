"""`experiments/prereg.lock`: for each study, its first seal and every amendment."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from stillface.errors import InputError
from stillface.store.results import sha256
from stillface.study.fields import Section
from stillface.study.files import read_json
from stillface.study.outputs import write_file
from stillface.suite import LOCK

FORMAT = 1
WAY_OUT = "restore it from version control or a copy"


class SealedTest(Section):
    # The kind of each claim that pytest makes of the test, by its id.
    claims: dict[str, str]
    hypothesis: str
    # The statements of its body.
    rules: list[str]
    markers: list[str]
    # Of its text. None for a test that is made by code.
    sha256: str | None


class SealedFile(Section):
    sha256: str
    # Short hashes, which tell what changed in the file, and so in which claims.
    definitions: dict[str, str]


class Contents(Section):
    tests: dict[str, SealedTest]
    settings: dict[str, Any]
    stimuli: dict[str, str]
    files: dict[str, SealedFile]
    analysis: dict[str, str]

    @property
    def digest(self) -> str:
        """It holds no time, place or commit, so anyone with the same files gets the same one."""
        return checksum(self.model_dump(mode="json"))


class Seen(Section):
    """The data that had been seen when a seal was made."""

    runs: list[str]
    stages: int


class Seal(Section):
    digest: str
    at: str
    commit: str | None
    # Whether sealed files differed from that commit.
    uncommitted: bool
    version: str
    after_data: bool
    seen: Seen
    # Of an amendment: why it was made, and how it differs from the seal before it.
    reason: str | None
    differences: list[str]
    claims: dict[str, str]
    # As in a report's `study.sha256`.
    study_sha256: str
    contents: Contents


class Entry(Section):
    checksum: str
    seals: Annotated[list[Seal], Field(min_length=1)]


class Lock(Section):
    format: int
    studies: dict[str, Entry]


def checksum(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def read_lock(root: Path) -> dict[str, list[Seal]]:
    """Each study's seals, oldest first. A lock that is not as it was written raises `InputError`."""
    if not (root / LOCK).exists():
        return {}
    try:
        fields = read_json(root / LOCK)
        if isinstance(fields, dict) and isinstance(found := fields.get("format"), int) and found != FORMAT:
            raise InputError(f"its format is {found}, and this stillface reads format {FORMAT}")
        lock = Lock.model_validate(fields, strict=True)
    except InputError as error:
        raise InputError(f"{LOCK} cannot be read ({error}); {WAY_OUT}") from None
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "the top"
        raise InputError(f"{LOCK} is damaged at {place}; {WAY_OUT}") from None
    for name, entry in lock.studies.items():
        if entry != _entry(name, entry.seals) or any(s.digest != s.contents.digest for s in entry.seals):
            raise InputError(f"{LOCK} was edited: the entry for {name} fails its checksum; {WAY_OUT}")
    return {name: entry.seals for name, entry in lock.studies.items()}


def write_lock(root: Path, studies: dict[str, list[Seal]]) -> None:
    lock = Lock(format=FORMAT, studies={name: _entry(name, studies[name]) for name in sorted(studies)})
    write_whole(
        root / LOCK, (json.dumps(lock.model_dump(mode="json"), indent=1, ensure_ascii=False) + "\n").encode()
    )


def write_whole(file: Path, data: bytes) -> None:
    try:
        write_file(file, data)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None


def _entry(name: str, seals: list[Seal]) -> Entry:
    """The checksum covers what the digests leave out: the name, dates, reasons and data seen."""
    return Entry(checksum=checksum([name, [seal.model_dump(mode="json") for seal in seals]]), seals=seals)
