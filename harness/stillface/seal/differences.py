"""How what would be sealed now differs from a seal, in plain sentences."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stillface.seal.lock import Contents, SealedTest
from stillface.seal.source import Source

ADDED, CHANGED, REMOVED = "added", "changed", "removed"
NOUNS = {"exploratory": "exploratory test"}
# How many of the library's files and stages a sentence names.
NAMED = 8


@dataclass(frozen=True)
class Differences:
    sentences: list[str]
    # What became of each claim that is not as it was sealed, by its id.
    claims: dict[str, str]


def compare(sealed: Contents, now: Contents, source: Source) -> Differences:
    """`source` holds the files of `now`."""
    files = _changes(*({path: file.sha256 for path, file in side.files.items()} for side in (sealed, now)))
    # Hashes of files decide. A later version may quote a rule otherwise, and that is no deviation.
    tests = _changed_tests(sealed, now, source) if files else {}
    sentences: list[str] = []
    claims: dict[str, str] = {}
    for key, change in tests.items():
        old, new = sealed.tests.get(key), now.tests.get(key)
        sentences.append(_of_test(key, change, old, new))
        for name, fate in _fates(old, new).items():
            # An id that leaves one file and enters another has moved.
            claims[name] = CHANGED if name in claims else fate
    sentences += _of_settings(sealed.settings, now.settings)
    for name, change in _changes(sealed.stimuli, now.stimuli).items():
        sentences.append(f"The stimuli “{name}” were {change}.")
    sentences += [_of_file(path, change, sealed, now) for path, change in files.items()]
    # What the library has gained can matter only through code that has changed.
    if analysis := [
        name for name, change in _changes(sealed.analysis, now.analysis).items() if change != ADDED
    ]:
        more = f" and {len(analysis) - NAMED} more" if analysis[NAMED:] else ""
        sentences.append(f"The library's analysis was changed: {', '.join(analysis[:NAMED])}{more}.")
    return Differences(sentences, claims)


def name_of(key: str) -> str:
    return key.rpartition("::")[2].removeprefix("test_")


def shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    # As text, since a layer of 1 is a block and one of 1.0 is the whole depth.
    return {
        name: ADDED if name not in old else REMOVED if name not in new else CHANGED
        for name in {**old, **new}
        if name not in old or name not in new or shown(old[name]) != shown(new[name])
    }


def _changed_tests(sealed: Contents, now: Contents, source: Source) -> dict[str, str]:
    def is_changed(path: str, name: str | None) -> bool:
        old, new = sealed.files.get(path), now.files[path]
        if name is None:
            return not old or old.sha256 != new.sha256
        if old and name in old.definitions:
            return old.definitions[name] != new.definitions.get(name)
        # One that has moved here word for word, and is no longer where it was, is the same.
        left = (
            file
            for other, file in sealed.files.items()
            if other not in now.files or name not in now.files[other].definitions
        )
        return name in new.definitions and all(
            file.definitions.get(name) != new.definitions[name] for file in left
        )

    changes = _changes(
        *({key: sorted(test.claims.items()) for key, test in side.tests.items()} for side in (sealed, now))
    )
    for key in sealed.tests.keys() & now.tests.keys():
        path, name, *_ = key.split("::")
        used = source.used_by(path, name, is_gate="gate" in now.tests[key].claims.values())
        if any(is_changed(*definition) for definition in used):
            changes[key] = CHANGED
    return {key: changes[key] for key in {**sealed.tests, **now.tests} if key in changes}


def _fates(old: SealedTest | None, new: SealedTest | None) -> dict[str, str]:
    before, after = (test.claims if test else {} for test in (old, new))
    return {
        name: ADDED if name not in before else REMOVED if name not in after else CHANGED
        for name in (*before, *after)
    }


def _of_test(key: str, change: str, old: SealedTest | None, new: SealedTest | None) -> str:
    kinds = (kind for test in (old, new) if test for kind in test.claims.values())
    kind = next(kinds, "claim")
    opening = f"The {NOUNS.get(kind, kind)} {name_of(key)} ({key.partition('::')[0]}) was {change}"
    if not (old and new):
        return f"{opening}."
    details = [
        _swap("rule", old.rules, new.rules),
        _swap("hypothesis", [old.hypothesis], [new.hypothesis]),
        _swap("marker", old.markers, new.markers),
    ]
    other = "its text, or a helper, constant or fixture that it uses"
    return f"{opening}: {'; '.join(filter(None, details)) or other}."


def _swap(noun: str, old: list[str], new: list[str]) -> str | None:
    lost, gained = (
        " and ".join(f"“{' '.join(text.split())}”" for text in one if text not in other)
        for one, other in ((old, new), (new, old))
    )
    if lost and gained:
        return f"the {noun} {lost} became {gained}"
    return f"it {'lost' if lost else 'gained'} the {noun} {lost or gained}" if lost or gained else None


def _of_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in _changes(old, new):
        yield f"The setting {name} was {shown(old.get(name))} and is now {shown(new.get(name))}."


def _of_file(path: str, change: str, sealed: Contents, now: Contents) -> str:
    if change != CHANGED:
        return f"The file {path} was {change}."
    names = _changes(sealed.files[path].definitions, now.files[path].definitions)
    return f"The file {path} was changed" + (f": {', '.join(names)}." if names else ".")
