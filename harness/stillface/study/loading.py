"""From a study's name or file, with the command line's changes, to one validated `Study`."""

import difflib
import os
import re
import tomllib
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from stillface import suite
from stillface.errors import InputError
from stillface.study.adapters import base_of, checkpoints_in
from stillface.study.fields import NAMES_A_MODEL, Fields, type_at, types_in
from stillface.study.files import expanded, read_text
from stillface.study.judging import SERVED
from stillface.study.schema import Study, TreatmentSettings, study_type

if TYPE_CHECKING:
    from stillface.experiment import Experiment

# Every study builds on this one.
ROOT_STUDY = "own"
# What tomllib says of the backslashes in "C:\Users" or "data\prompts.csv".
ESCAPE_FAULT = re.compile("Unescaped|hex value")


def load_study(
    study: str | Path | None = None,
    *,
    model: str | None = None,
    treated: Sequence[str] = (),
    sham: str | None = None,
    system: str | None = None,
    checkpoints: str | Path | None = None,
    overrides: Sequence[str] = (),
    root: Path | None = None,
    experiments: Sequence["Experiment"] | None = None,
) -> Study:
    """Resolve a study, as the command line does: `load_study("quick", overrides=["seed=1"])`.

    `root` is the suite's folder, and `experiments` are by default those that its conftest.py lists.
    """
    if "" in (study, model, sham, system, checkpoints, *treated):
        raise InputError(
            "--study, --model, --treated, --sham, --system or --checkpoints was given an empty value"
        )
    root = root or suite.locate(Path.cwd())
    kind = study_type(*(suite.experiments(root) if experiments is None else experiments))
    studies = root / "fixtures" / "studies"
    file = _find(
        str(study or (ROOT_STUDY if model or treated or checkpoints else "quick")), studies, Path.cwd()
    )
    options = {"model.id": model, "treatment.treated": list(treated), "treatment.sham": sham}
    options |= {
        "treatment.system": system,
        "treatment.checkpoints": None if checkpoints is None else str(checkpoints),
    }
    changes = [_nested(key, value) for key, value in options.items() if value]
    changes += [_parse_override(text) for text in overrides]
    typed = _anchored(reduce(_merged, changes, Fields()), Path.cwd(), kind)
    defaults, *chosen = [*_read(file, studies, kind, seen=()), typed]
    fields = reduce(_merged, chosen, _defaults_under(defaults, reduce(_merged, chosen), kind))
    fields = _merged(fields, _series(_validated(fields, file, kind).treatment))
    resolved = _validated(fields, file, kind)
    if resolved.treatment.treated and not resolved.model.id:
        base, revision = base_of(resolved.treatment.treated[0])
        named = _anchored({"model": {"id": base, "revision": revision}}, Path.cwd(), kind)
        return _validated(_merged(fields, named), file, kind)
    return resolved


def _series(treatment: TreatmentSettings) -> Fields:
    """The fields that follow from `checkpoints`. A study has one treatment, and one sham at most."""
    for rivals in (("treated", "system", "checkpoints"), ("sham", "sham_system")):
        if len(given := [name for name in rivals if getattr(treatment, name)]) > 1:
            raise InputError(f"treatment.{given[0]} and treatment.{given[1]} are both set; give one of them")
    if treatment.steps:
        raise InputError("treatment.steps is filled in from treatment.checkpoints; set that")
    if not treatment.checkpoints:
        return {}
    steps = list(map(str, checkpoints_in(treatment.checkpoints)))
    return {"treatment": {"steps": steps, "treated": steps[-1:]}}


def recorded_study(fields: Fields, *, root: Path) -> Study:
    """The study of a report, whose paths are relative to the suite's folder."""
    kind = study_type(*suite.experiments(root))
    if unknown := [name for name in fields if name not in kind.model_fields]:
        raise InputError(
            f"the run's study has {unknown[0]}, which no experiment in {root} reads; use the run's own suite"
        )
    return _validated(_anchored(fields, root, kind), Path(fields["name"]), kind)


def _validated(fields: Fields, file: Path, kind: type[Study]) -> Study:
    try:
        study = kind.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"study {file.stem}: {_explain(error, fields, kind)}") from None
    names = [experiment.name for experiment in kind.experiments]
    if unknown := [name for name in study.leave_out if name not in names]:
        raise InputError(
            f"study {file.stem}: leave_out has {unknown[0]}; the experiments are {', '.join(names)}"
        )
    return study


def _find(name: str, studies: Path, folder: Path) -> Path:
    for file in (studies / f"{name}.toml", folder / expanded(name)):
        if file.is_file():
            return file.resolve()
    names = ", ".join(sorted(file.stem for file in studies.glob("*.toml")))
    raise InputError(f"no study {name!r}: give a TOML file or one of {names}")


def _read(file: Path, studies: Path, kind: type[Study], *, seen: tuple[Path, ...]) -> list[Fields]:
    """The fields of each study in a chain of `extends`, from the root study to this one."""
    if file in seen:
        raise InputError(f"{file}: `extends` goes round in a circle")
    try:
        fields = {"name": file.stem, **_anchored(tomllib.loads(read_text(file)), file.parent, kind)}
    except tomllib.TOMLDecodeError as error:
        hint = "; write a Windows path with / or in single quotes" if ESCAPE_FAULT.search(str(error)) else ""
        raise InputError(f"{file} is not valid TOML: {error}{hint}") from None
    parent = _find(str(fields.get("extends", ROOT_STUDY)), studies, file.parent)
    if parent == file and "extends" not in fields:
        return [fields]
    fields.pop("extends", None)
    return [*_read(parent, studies, kind, seen=(*seen, file)), fields]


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


def _defaults_under(defaults: Fields, chosen: Fields, kind: type[Study]) -> Fields:
    adjusted = {
        name: section.defaults_under(defaults[name], chosen.get(name, {}))
        for experiment in kind.experiments
        for name, section in experiment.tables.items()
        if isinstance(defaults.get(name), dict) and isinstance(chosen.get(name, {}), dict)
    }
    return {**defaults, **adjusted}


def _anchored(value: Any, folder: Path, annotation: Any) -> Any:
    """Make paths absolute, since each is relative to the place where it was written."""
    if isinstance(value, dict):
        # A server's `model` is a name there, whatever folders there are here.
        if value.get("kind") in SERVED:
            return value
        return {name: _anchored(inner, folder, type_at(annotation, name)) for name, inner in value.items()}
    if isinstance(value, list):
        return [_anchored(inner, folder, annotation) for inner in value]
    if isinstance(value, str) and value:
        is_path, is_model = Path in types_in(annotation), NAMES_A_MODEL in types_in(annotation)
        # A recorded path may lie in a folder that this user cannot read, for which pathlib would raise.
        if is_path or (is_model and os.path.exists(folder / expanded(value))):  # noqa: PTH110
            return os.path.normpath(folder / expanded(value))
    return value


def _explain(error: ValidationError, fields: Fields, kind: type[Study]) -> str:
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
        close = difflib.get_close_matches(path[-1], siblings if path[1:] else kind.model_fields, n=1)
        return f"there is no field {field}" + (f"; did you mean {close[0]}?" if close else "")
    if first["type"] == "missing":
        return f"{field} is missing"
    wanted = [p["msg"] for p in problems if list(p["loc"][: len(path)]) == path]
    wanted = [text.removeprefix("Input should be ").removeprefix("Value error, ") for text in wanted]
    return f"{field} = {table!r} is not valid; expected {' or '.join(dict.fromkeys(wanted))}"
