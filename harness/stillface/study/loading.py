"""From a study's name or file, with the command line's changes, to one validated `Study`."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stillface import suite
from stillface.errors import InputError
from stillface.study import release
from stillface.study.adapters import base_of
from stillface.study.files import expanded, read_text
from stillface.study.schema import Study

Fields = dict[str, Any]

# Every study builds on this one.
ROOT_STUDY = "own"
# Fields that hold a path (as does all of a `stimuli` table), and those that hold a folder or a hub id.
PATH_FIELDS = {"file", "release"}
MODEL_FIELDS = {"id", "treated", "sham", "adapter"}
# What tomllib says of the backslashes in "C:\Users" or "data\prompts.csv".
ESCAPE_FAULT = re.compile("Unescaped|hex value")


def load_study(
    study: str | Path | None = None,
    *,
    model: str | None = None,
    treated: Sequence[str] = (),
    sham: str | None = None,
    overrides: Sequence[str] = (),
    root: Path | None = None,
) -> Study:
    """Resolve a study. `overrides` are `KEY=VALUE` texts, and `root` is the suite's folder."""
    if "" in (study, model, sham, *treated):
        raise InputError("--study, --model, --treated or --sham was given an empty value")
    studies = (root or suite.locate(Path.cwd())) / "fixtures" / "studies"
    file = _find(str(study or (ROOT_STUDY if model or treated else "quick")), studies, Path.cwd())
    options = {"model.id": model, "treatment.treated": list(treated), "treatment.sham": sham}
    changes = [_nested(key, value) for key, value in options.items() if value]
    changes += [_parse_override(text) for text in overrides]
    typed = _anchored(reduce(_merged, changes, Fields()), Path.cwd())
    defaults, *chosen = [*_read(file, studies, seen=()), typed]
    defaults = _without_chosen_arms(defaults, chosen)
    fields = reduce(_merged, chosen, defaults)
    if clone := _validated(fields, file).stimuli.release:
        # The release replaces the defaults, and nothing that was chosen.
        fields = reduce(_merged, [{"stimuli": release.stimulus_files(clone)}, *chosen], defaults)
    resolved = _validated(fields, file)
    if resolved.treatment.treated and not resolved.model.id:
        base, revision = base_of(resolved.treatment.treated[0])
        named = _anchored({"model": {"id": base, "revision": revision}}, Path.cwd())
        return _validated(_merged(fields, named), file)
    return resolved


def recorded_study(fields: Fields, *, root: Path) -> Study:
    """The study of a report, whose paths are relative to the suite's folder."""
    return _validated(_anchored(fields, root), Path(fields["name"]))


def _validated(fields: Fields, file: Path) -> Study:
    try:
        return Study.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"study {file.stem}: {_explain(error, fields)}") from None


def _find(name: str, studies: Path, folder: Path) -> Path:
    for file in (studies / f"{name}.toml", folder / expanded(name)):
        if file.is_file():
            return file.resolve()
    names = ", ".join(sorted(file.stem for file in studies.glob("*.toml")))
    raise InputError(f"no study {name!r}: give a TOML file or one of {names}")


def _read(file: Path, studies: Path, *, seen: tuple[Path, ...]) -> list[Fields]:
    """The fields of each study in a chain of `extends`, from the root study to this one."""
    if file in seen:
        raise InputError(f"{file}: `extends` goes round in a circle")
    try:
        fields = {"name": file.stem, **_anchored(tomllib.loads(read_text(file)), file.parent)}
    except tomllib.TOMLDecodeError as error:
        hint = "; write a Windows path with / or in single quotes" if ESCAPE_FAULT.search(str(error)) else ""
        raise InputError(f"{file} is not valid TOML: {error}{hint}") from None
    parent = _find(str(fields.get("extends", ROOT_STUDY)), studies, file.parent)
    if parent == file and "extends" not in fields:
        return [fields]
    fields.pop("extends", None)
    return [*_read(parent, studies, seen=(*seen, file)), fields]


def _parse_override(text: str) -> Fields:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set={text}: write it as KEY=VALUE, such as --set=sampling.temperature=0.7")
    try:
        return _nested(key.strip(), tomllib.loads(f"value = {value}")["value"])
    except tomllib.TOMLDecodeError:
        # The shell has taken the quotes from a string.
        return _nested(key.strip(), value.strip())


def _nested(key: str, value: Any) -> Fields:
    return reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)


def _merged(base: Fields, changes: Fields) -> Fields:
    merged = dict(base)
    if "id" in base and changes.get("id", base["id"]) != base["id"]:
        # A pinned revision belongs to the model that it was written for.
        merged.pop("revision", None)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both_tables else value
    return merged


def _without_chosen_arms(defaults: Fields, chosen: Sequence[Fields]) -> Fields:
    """An arm that a study describes must not inherit the default arm's fine-tune or system prompt."""
    described = {tuple(name.split(".")[:3]) for fields in chosen for name in _names_in(fields)}
    if not (arms := defaults.get("express01", {}).get("arms")):
        return defaults
    kept = {name: arm for name, arm in arms.items() if ("express01", "arms", name) not in described}
    return {**defaults, "express01": {**defaults["express01"], "arms": kept}}


def _names_in(fields: Fields) -> Iterator[str]:
    """The dotted name of each field and each table, an empty one too."""
    for name, value in fields.items():
        yield name
        yield from (f"{name}.{inner}" for inner in _names_in(value if isinstance(value, dict) else {}))


def _anchored(value: Any, folder: Path, key: str = "", table: str = "") -> Any:
    """Make paths absolute, since each is relative to the place where it was written."""
    if isinstance(value, dict):
        # A local judge's `model` may be a folder. A server's is a name, whatever folders there are.
        alias = {"model": "id"} if value.get("kind", "local") == "local" else {}
        return {
            name: _anchored(inner, folder, str(alias.get(name, name)), key) for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_anchored(inner, folder, key, table) for inner in value]
    if isinstance(value, str) and value:
        is_path = table == "stimuli" or key in PATH_FIELDS
        path = folder / expanded(value) if is_path or key in MODEL_FIELDS else None
        # A recorded path may lie in a folder that this user cannot read, for which pathlib would raise.
        if path and (is_path or os.path.exists(path)):  # noqa: PTH110
            return os.path.normpath(path)
    return value


def _explain(error: ValidationError, fields: Fields) -> str:
    problems = error.errors()
    # A misspelt name also makes its field go missing; the misspelling is the cause.
    first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    path: list[str] = []
    table: Any = fields
    siblings: list[str] = []
    for part in first["loc"]:
        if not isinstance(table, dict) or (part not in table and first["type"] != "missing"):
            break
        path.append(str(part))
        siblings = [name for name in table if name != part]
        table = table.get(part)
    field = ".".join(path)
    if first["type"] == "extra_forbidden":
        close = difflib.get_close_matches(path[-1], siblings, n=1)
        return f"there is no field {field}" + (f"; did you mean {close[0]}?" if close else "")
    if first["type"] == "missing":
        return f"{field} is missing"
    wanted = [p["msg"] for p in problems if list(p["loc"][: len(path)]) == path]
    wanted = [text.removeprefix("Input should be ").removeprefix("Value error, ") for text in wanted]
    return f"{field} = {table!r} is not valid; expected {' or '.join(dict.fromkeys(wanted))}"
