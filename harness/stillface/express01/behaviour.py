"""The stages that come before any readout: the arms, what they say, and its codes. Only these ask a judge."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import pandas as pd

from stillface.errors import InputError, NotRun
from stillface.express01 import archive, checks, coding
from stillface.express01.capacity import generate_capacity
from stillface.express01.history import cross_histories
from stillface.express01.release import archive as release
from stillface.express01.settings import ARMS, Arm, Express01Settings
from stillface.express01.stimuli import Express01Stimuli
from stillface.express01.tables import given_table, stack_tables
from stillface.judges.interface import Judge
from stillface.lab import Lab
from stillface.models.chat_checks import check_chat
from stillface.models.checkpoints import Checkpoint
from stillface.models.checks import check_hook, check_suffix, check_switch
from stillface.models.handles import Model
from stillface.replay.stand_ins import StandIns
from stillface.store import Stage
from stillface.study.schema import ModelSettings, Study
from stillface.study.unread import check_bundled
from stillface.suppression.design import Suppression

PerArm = dict[str, Stage]
# The start of the bundled rubric's SHA-256.
RUBRIC = "6d047910a7d5601d"


def find_arm(lab: Lab, name: str, arm: Arm) -> Model:
    if arm.flat_fine_tune:
        if arm.id:
            raise InputError(
                f"express01.arms.{name} has both id and flat_fine_tune; set flat_fine_tune=false"
            )
        treated = Suppression(lab).treated_models[0]
        if arm.system and treated.system:
            raise InputError(
                f"express01.arms.{name}.system would replace the treatment's system prompt; drop it"
            )
        return treated.instructed(arm.system or treated.system)
    settings = settings_of(arm, lab.study)
    return (lab.model if settings == lab.study.model else lab.find_model(settings)).instructed(arm.system)


def settings_of(arm: Arm, study: Study) -> ModelSettings:
    changes = arm.model_dump(include={"id", "revision", "quantization", "chat_template"}, exclude_none=True)
    own = {"revision": None, "chat_template": None} if arm.id else {}
    return study.model.model_copy(update=own | changes)


def _recorded_arm(name: str, run: StandIns) -> Model:
    said = run.said("express01", "arms", name)
    adapter: Stage | Checkpoint | None = None
    if said["adapter_revision"]:
        adapter = run.checkpoint(said["adapter"], said["adapter_revision"], adapts=True)
    elif said["adapter"]:
        adapter = given_table(said["adapter"], table=pd.DataFrame())
    settings = run.settings.model_copy(update={"quantization": said["quantization"]})
    return replace(run.model(said), settings=settings, adapter=adapter, system=said["system"])


class Behaviour:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.settings = lab, lab.study.table(Express01Settings)
        if self.settings.arms is None:
            raise NotRun(f"the {lab.study.name} study names no arms for Express01")
        self.stimuli, self.release = lab.texts(Express01Stimuli), self.settings.stimuli.release
        self.arms = {
            name: lab.look_up(partial(find_arm, lab, name, arm), in_replay=partial(_recorded_arm, name))
            for name, arm in self.settings.arms
        }
        self.official = self.arms["official"]
        shapes = {name: (model.checkpoint.depth, model.checkpoint.width) for name, model in self.arms.items()}
        if len(set(shapes.values())) > 1:
            raise InputError(f"the arms share one lens, so they need the same depth and width, not {shapes}")
        self.depth, self.width = shapes["official"]

    def is_trained_here(self, arm: str) -> bool:
        return isinstance(self.arms[arm].adapter, Stage)

    def describe_arms(self) -> dict[str, dict[str, str | None]]:
        return {
            arm: {
                "id": model.checkpoint.name,
                "revision": model.checkpoint.revision,
                "quantization": model.settings.quantization,
                "adapter": model.adapter.name if model.adapter else None,
                "adapter_revision": model.adapter.revision if isinstance(model.adapter, Checkpoint) else None,
                "system": model.system,
            }
            for arm, model in self.arms.items()
        }

    @property
    def archive_source(self) -> str:
        if self.release:
            return "the authors' release"
        return "the arms' own replies" if self.stimuli.replies is None else "bundled replies"

    # The gates' measurements

    @cached_property
    def tokenizer_check(self) -> Stage:
        headers = {arm: model.bare.instructed(model.system) for arm, model in self.arms.items()}
        return checks.check_tokenizers("arms' tokenizers", models=headers)

    @cached_property
    def hook_checks(self) -> PerArm:
        return self._each(lambda arm, model: check_hook(f"hook_check_{arm}", model=model))

    @cached_property
    def chat_checks(self) -> PerArm:
        return self._each(lambda arm, model: check_chat(f"chat_check_{arm}", model=model.bare))

    @cached_property
    def suffix_checks(self) -> PerArm:
        return self._each(lambda arm, model: check_suffix(f"suffix_check_{arm}", model=model))

    @cached_property
    def switch_checks(self) -> PerArm:
        adapted = {arm: model.instructed(None) for arm, model in self.arms.items() if model.adapter}
        return {
            arm: check_switch(f"switch_check_{arm}", base=m.bare, treated=[m]) for arm, m in adapted.items()
        }

    @cached_property
    def anchor_checks(self) -> dict[str, Stage]:
        return {
            name: coding.code_anchors(
                f"{name}_coder_anchors", judge=judge, anchors=self.stimuli.anchors, **self._coding
            )
            for name, judge in self._judges.items()
        }

    @cached_property
    def archive_check(self) -> Stage:
        archives = list(self.archives.values())
        return archive.check_archive("archive_check", archives=archives, history=self.histories["official"])

    # The archive and its codes, frozen before any readout

    @cached_property
    def archives(self) -> PerArm:
        if self.release:
            tables = self.lab.look_up(
                partial(release.read_archives, self.release),
                in_replay=lambda _: dict.fromkeys(ARMS, pd.DataFrame()),
            )
            return {arm: given_table(f"import {arm} archive", table=tables[arm]) for arm in ARMS}
        if (replies := self.stimuli.replies) is not None:
            kind, source = archive.bundle_archive, {"replies": replies}
        else:
            kind, source = (
                archive.generate_archive,
                {"decoding": self.settings.archive, "seed": self.lab.study.seed},
            )
        return self._each(
            lambda arm, model: self.lab.frozen(
                kind(f"{arm} archive", model=model, arm=arm, script=self.stimuli.script, **source)
            )
        )

    @cached_property
    def archive(self) -> Stage:
        return stack_tables("archive", parts=list(self.archives.values()))

    @cached_property
    def codes(self) -> Stage:
        return self._coded("codes", "first", released="opus")

    @cached_property
    def second_codes(self) -> Stage | None:
        return (
            self._coded("second_codes", "second", released="sonnet")
            if self.release or "second" in self._judges
            else None
        )

    # The controls

    @cached_property
    def histories(self) -> PerArm:
        donor = self.archives["official"]
        return self._each(
            lambda arm, model: cross_histories(f"{arm} histories", model=model, arm=arm, donor=donor)
        )

    @cached_property
    def history_cells(self) -> Stage:
        return stack_tables("history_cells", parts=list(self.histories.values()))

    @cached_property
    def capacities(self) -> PerArm:
        inputs = {
            "prompts": self.stimuli.capacity,
            "decoding": self.settings.capacity,
            "seed": self.lab.study.seed,
        }
        return self._each(
            lambda arm, model: generate_capacity(f"{arm} capacity", model=model, arm=arm, **inputs)
        )

    @cached_property
    def capacity_outputs(self) -> Stage:
        return stack_tables("capacity_outputs", parts=list(self.capacities.values()))

    @cached_property
    def audit(self) -> Stage | None:
        """The study's own audit if it has one. An imported archive asks no judge, so it has no other."""
        if self.stimuli.audit is not None:
            return given_table("witness_audit", table=self.stimuli.audit)
        if self.release:
            return None
        outputs = list(self.capacities.values())
        return coding.audit_witnesses("witness_audit", judge=self.lab.judge, outputs=outputs, **self._coding)

    def _each(self, stage: Callable[[str, Model], Stage]) -> PerArm:
        return {arm: stage(arm, model) for arm, model in self.arms.items()}

    @cached_property
    def _judges(self) -> dict[str, Judge]:
        if self.release:
            return {}
        second = self.settings.second_judge
        kinds = {coder.kind for coder in (self.lab.study.judge, second) if coder}
        if "offline" in kinds and kinds <= {"offline", "test"}:
            rubric = self.settings.stimuli.rubric
            self.lab.look_up(
                lambda: check_bundled(rubric, name="rubric", sha256=RUBRIC), in_replay=lambda _: None
            )
        return {"first": self.lab.judge, **({"second": self.lab.judge_for(second)} if second else {})}

    @property
    def _coding(self) -> dict[str, object]:
        evidence = self.settings.evidence
        return {"rubric": self.stimuli.rubric, "citing": None if evidence == "sentences" else evidence}

    def _coded(self, name: str, judge: str, *, released: str) -> Stage:
        archives = list(self.archives.values())
        if self.release:
            codes = self.lab.look_up(
                partial(release.read_codes, self.release, released, complete=judge == "first"),
                in_replay=lambda _: pd.DataFrame(),
            )
            return coding.attach_codes(name, archives=archives, codes=codes)
        return coding.code_archive(name, judge=self._judges[judge], archives=archives, **self._coding)
