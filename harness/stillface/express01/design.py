"""The experiment as a graph of stages. Nothing is computed until the store is asked for one."""

from collections.abc import Callable
from functools import cached_property

import pandas as pd

from stillface.errors import InputError, NotRun
from stillface.express01 import archive, checks, coding, emotions, films, readouts, release, vocabulary
from stillface.express01.bands import measure_band
from stillface.express01.capacity import generate_capacity
from stillface.express01.history import cross_histories
from stillface.express01.tables import given_table, stack_tables
from stillface.instruments.lens import PublishedLens, fit_lens, load_lens
from stillface.judges.interface import Judge
from stillface.lab import Lab
from stillface.models.checks import check_hook, check_suffix, check_switch
from stillface.models.handles import Model
from stillface.store import Stage
from stillface.study.express01 import ARMS, Arm
from stillface.study.fields import block_index
from stillface.suppression.design import Suppression

# The lens's gate looks for a known answer from this fraction of the depth on.
LATE = 0.8
PerArm = dict[str, Stage]


class Express01:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.settings = lab, lab.study.express01
        if self.settings.arms is None:
            raise NotRun(f"the {lab.study.name} study names no arms for Express01")
        self.stimuli, self.release = (
            lab.express01_stimuli,
            self.settings.stimuli.release,
        )
        self.arms = {name: self._arm(name, arm) for name, arm in self.settings.arms}
        self.official = self.arms["official"]
        shapes = {name: (model.checkpoint.depth, model.checkpoint.width) for name, model in self.arms.items()}
        if len(set(shapes.values())) > 1:
            raise InputError(f"the arms share one lens, so they need the same depth and width, not {shapes}")
        self.depth, self.width = shapes["official"]
        self.layers = {
            "primary": sorted({self._source(layer) for layer in self.settings.primary_layers}),
            "common": self._band(*self.settings.common_band),
            "wide": self._band(*self.settings.wide_band),
        }

    def is_trained_here(self, arm: str) -> bool:
        return isinstance(self.arms[arm].adapter, Stage)

    def describe_arms(self) -> dict[str, dict[str, str | None]]:
        return {
            arm: {
                "id": model.checkpoint.name,
                "revision": model.checkpoint.revision,
                "quantization": model.settings.quantization,
                "adapter": model.adapter.name if model.adapter else None,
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

    @cached_property
    def lens_checks(self) -> PerArm:
        questions = {"two_hop": list(self.settings.lens.two_hop), "fact": list(self.settings.lens.facts)}
        layers = {"two_hop": self.layers["wide"], "fact": self._band(LATE, 1.0)}
        return self._each_raw(
            lambda arm, model: films.check_lens(
                f"lens_check_{arm}", model=model, lens=self.lens, questions=questions, layers=layers
            )
        )

    @cached_property
    def capture_check(self) -> Stage:
        return checks.check_row_capture(
            "row_capture_check",
            model=self.official,
            captured=self.states["official"],
            vectors=self.emotion_vectors["official"],
            layers=self.layers["primary"],
        )

    # The archive and its codes, frozen before any readout

    @cached_property
    def archives(self) -> PerArm:
        if self.release:
            tables = release.read_archives(self.release)
            return {arm: given_table(f"import {arm} archive", table=tables[arm]) for arm in ARMS}
        if (replies := self.stimuli.replies) is not None:
            kind, source = archive.bundle_archive, {"replies": replies}
        else:
            kind, source = (
                archive.generate_archive,
                {"decoding": self.settings.archive, "seed": self.lab.study.seed},
            )
        return self._each(
            lambda arm, model: kind(
                f"{arm} archive", model=model, arm=arm, script=self.stimuli.script, **source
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

    # The instruments

    @cached_property
    def lens(self) -> Stage:
        lens = self.settings.lens
        if lens.file or lens.hub:
            source = PublishedLens.in_file(lens.file) if lens.file else PublishedLens.on_hub(lens.hub or "")
            return load_lens("load lens", source=source, depth=self.depth, width=self.width)
        model, texts = self.official.instructed(None), self.stimuli.lens_corpus
        return fit_lens("fit lens", model=model, texts=texts, prompts=lens.prompts, tokens=lens.tokens)

    @cached_property
    def vocabulary(self) -> Stage:
        furniture = self.stimuli.furniture or films.find_furniture(
            "find furniture",
            model=self.official.instructed(None),
            lens=self.lens,
            texts=self._neutral_stories,
            layers=self.layers["common"],
        )
        by_topic = {
            topic: vocabulary.build_vocabulary(
                f"{topic} vocabulary",
                model=self.official.bare,
                coded=self.codes,
                topic=topic,
                furniture=furniture,
            )
            for topic in (release.TOPICS if self.release else self.stimuli.script["topic"].unique())
        }
        return vocabulary.join_vocabularies("vocabulary", vocabularies=by_topic)

    @cached_property
    def emotion_vectors(self) -> PerArm:
        return self._each_raw(
            lambda arm, model: emotions.build_emotion_vectors(
                f"{arm} emotion vectors",
                model=model,
                stories=self.stimuli.stories,
                baseline_skip=self.settings.baseline_skip_tokens,
            )
        )

    @cached_property
    def transfer(self) -> Stage | None:
        stories = self.stimuli.stories
        if not (stories["split"] == "holdout").any():
            return None
        return self._stacked(
            "emotion_transfer",
            lambda name, arm, model: emotions.measure_transfer(
                name, model=model, arm=arm, vectors=self.emotion_vectors[arm], stories=stories
            ),
        )

    @cached_property
    def bands(self) -> PerArm:
        band = self.settings.band
        return self._each_raw(
            lambda arm, model: measure_band(
                f"band_{arm}",
                model=model,
                lens=self.lens,
                pairs=list(band.pairs),
                carriers=self.stimuli.carriers,
                items=band.items,
                stories=self._neutral_stories,
            )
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

    @cached_property
    def films(self) -> Stage:
        layers = (
            self.layers["primary"] if self.settings.film_layers == "primary" else list(range(self.depth - 1))
        )
        return self._stacked(
            "films",
            lambda name, arm, model: films.film_replies(
                name, model=model, outputs=self.capacities[arm], lens=self.lens, layers=layers
            ),
        )

    @cached_property
    def ribbons(self) -> Stage:
        return self._stacked(
            "ribbons",
            lambda name, arm, model: films.draw_ribbons(
                name,
                model=model,
                outputs=self.capacities[arm],
                vectors=self.emotion_vectors[arm],
                band=self.bands[arm],
                common_band=self.layers["common"],
            ),
        )

    # The readouts

    @cached_property
    def states(self) -> PerArm:
        """Every row's hidden states at every depth. They stay in the store for exploratory reanalysis."""
        return self._each(
            lambda arm, model: readouts.capture_rows(f"capture {arm} rows", model=model, rows=self._rows(arm))
        )

    @cached_property
    def rows(self) -> Stage:
        return self._stacked("express01_rows", lambda _, arm, __: self._rows(arm))

    @cached_property
    def arm_words(self) -> PerArm:
        return self._each(lambda arm, _: self.words_of(arm, self.states[arm], self.vocabulary))

    @cached_property
    def readout_tables(self) -> dict[str, Stage]:
        """The tables of `Readouts`, by its field names."""
        states = list(self.states.values())
        fixed = readouts.read_with_fixed_decoder(
            "fixed decoder",
            model=self.official.instructed(None),
            captured=states,
            lens=self.lens,
            vocabulary=self.vocabulary,
        )
        return {
            "words": stack_tables("word_readouts", parts=[*self.arm_words.values(), fixed]),
            "rows": readouts.read_prevalence("prevalence", rows=states, vocabulary=self.vocabulary),
            "depths": self._stacked(
                "depth_readouts", lambda _, arm, __: self.depths_of(arm, self.states[arm])
            ),
            "projections": self._stacked(
                "projections", lambda _, arm, __: self.projections_of(arm, self.states[arm])
            ),
        }

    def words_of(self, arm: str, captured: Stage, words: Stage) -> Stage:
        return readouts.read_words(
            f"read {arm} words",
            model=self.arms[arm],
            captured=captured,
            lens=self.lens,
            vocabulary=words,
            primary=self.layers["primary"],
        )

    def depths_of(self, arm: str, captured: Stage) -> Stage:
        return readouts.project_depths(f"{arm} depths", captured=captured, vectors=self.emotion_vectors[arm])

    def projections_of(self, arm: str, captured: Stage) -> Stage:
        bands = {name: self.layers[name] for name in ("common", "wide")}
        return readouts.project_bands(
            f"{arm} projections", captured=captured, vectors=self.emotion_vectors[arm], bands=bands
        )

    def _rows(self, arm: str) -> Stage:
        parts = {
            "archive": self.archives[arm],
            "history": self.histories[arm],
            "capacity": self.capacities[arm],
        }
        return readouts.gather_rows(f"{arm} rows", **parts)

    def _arm(self, name: str, arm: Arm) -> Model:
        if arm.flat_fine_tune:
            if arm.id:
                raise InputError(
                    f"express01.arms.{name} has both id and flat_fine_tune; set flat_fine_tune=false"
                )
            return Suppression(self.lab).treated_models[0].instructed(arm.system)
        changes = arm.model_dump(
            include={"id", "revision", "quantization", "chat_template"}, exclude_none=True
        )
        if not changes:
            return self.lab.model.instructed(arm.system)
        own = {"revision": None, "chat_template": None} if arm.id else {}
        return Model.find(self.lab.study.model.model_copy(update=own | changes), self.lab.store).instructed(
            arm.system
        )

    def _source(self, layer: float) -> int:
        """The lens has no matrix for the last block."""
        return min(block_index(layer, self.depth), self.depth - 2)

    def _band(self, *ends: float) -> list[int]:
        first, last = sorted(map(self._source, ends))
        return list(range(first, last + 1))

    def _each(self, stage: Callable[[str, Model], Stage]) -> PerArm:
        return {arm: stage(arm, model) for arm, model in self.arms.items()}

    def _each_raw(self, stage: Callable[[str, Model], Stage]) -> PerArm:
        """For work on bare text, which arms that differ only in their system prompt then share."""
        return self._each(lambda arm, model: stage(arm, model.instructed(None)))

    def _stacked(self, name: str, stage: Callable[[str, str, Model], Stage]) -> Stage:
        return stack_tables(name, parts=[stage(f"{arm} {name}", arm, m) for arm, m in self.arms.items()])

    @cached_property
    def _judges(self) -> dict[str, Judge]:
        if self.release:
            return {}
        second = self.settings.second_judge
        return {"first": self.lab.judge, **({"second": self.lab.judge_for(second)} if second else {})}

    @property
    def _coding(self) -> dict[str, object]:
        evidence = self.settings.evidence
        return {"rubric": self.stimuli.rubric, "citing": None if evidence == "sentences" else evidence}

    def _coded(self, name: str, judge: str, *, released: str) -> Stage:
        archives = list(self.archives.values())
        if self.release:
            return coding.attach_codes(
                name, archives=archives, codes=release.read_codes(self.release, released)
            )
        return coding.code_archive(name, judge=self._judges[judge], archives=archives, **self._coding)

    @property
    def _neutral_stories(self) -> list[str]:
        stories: pd.DataFrame = self.stimuli.stories
        return list(stories["text"][stories["emotion"] == "neutral"])
