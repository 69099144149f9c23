"""Whether the models, judges and settings that a report names are those of its study's hash."""

from collections.abc import Iterator, Mapping
from typing import Any

from stillface.lab import study_hash
from stillface.replay.findings import Finding, problem, unchecked
from stillface.replay.versions import is_of_this_version
from stillface.study.judging import RoleSettings
from stillface.study.schema import Study


def check_identity(report: Mapping[str, Any], kind: type[Study]) -> Iterator[Finding]:
    if "replay" in report:
        return  # Its hash is that of the authors' files, and its model is theirs.
    study = kind.model_validate({name: value for name, value in report["study"].items() if name != "sha256"})
    if not is_of_this_version(report):
        yield unchecked("study.sha256 covers the settings that its version had")
    elif study_hash(study.decisive_settings(), report.get("stimuli", {})) != report["study"]["sha256"]:
        yield problem("study.sha256 is not the hash of the report's settings and stimuli")
    for role, settings in (("judge", study.judge), ("rewriter", study.rewriter)):
        yield from _judge(role, report.get(role, {}), settings)
    yield from _models(report, study)


def _judge(role: str, said: Mapping[str, Any], settings: RoleSettings) -> Iterator[Finding]:
    asked = settings.model_dump(include={"model", "effort", "max_tokens"})
    for name in dict.fromkeys(["name", "model", *asked]):
        if said.get(name) != (expected := {"name": settings.kind, **asked}.get(name)):
            yield problem(f"{role}.{name} is {said.get(name)!r}, and the study has {expected!r}")


def _models(report: Mapping[str, Any], study: Study) -> Iterator[Finding]:
    model = report.get("model", {})
    # An experiment that ran alone may have a model of its own, and never load the study's.
    mains = {one.name: one.design.main_model(study) for one in study.configured}
    needed_base = any(name in report and main == study.model for name, main in mains.items())
    possible = [study.model] if needed_base else [study.model, *mains.values()]
    if not any(is_named(model, one.id, one.revision) for one in possible):
        text = f"model is {model.get('id')}@{model.get('revision')}, and the study has {study.model.id}"
        # Earlier versions gave only the base of an adapter.
        yield problem(text) if is_of_this_version(report) else unchecked(text)
    for experiment in study.configured:
        yield from map(problem, experiment.design.contradictions(report, study))


def treatment_contradictions(experiment: str, report: Mapping[str, Any], study: Study) -> Iterator[str]:
    """For an experiment that describes the user's checkpoints as `treatments`, and a series as `steps`."""
    treatment = study.treatment
    asked = {"treatments": [*treatment.treated, *filter(None, [treatment.sham])], "steps": treatment.steps}
    for field, names in asked.items():
        said = report.get(experiment, {}).get(field)
        if said and (len(said) != len(names) or not all(map(is_named, said, names))):
            yield f"{experiment}.{field} are not the study's: {', '.join(names) or 'it has none'}"


def is_named(said: Mapping[str, Any], name: str | None, revision: str | None = None) -> bool:
    """A model's record against a study's `id`, which may be that of an adapter on it, or pin a commit."""
    repository, _, pinned = (name or "").partition("@")
    if (name and said.get("adapter") in (name, repository)) or said.get("id") == name != repository:
        return True
    commit = pinned or revision or ""
    is_commit = len(commit) == len(str(said.get("revision")))
    return said.get("id") == repository and (not is_commit or said["revision"] == commit)
