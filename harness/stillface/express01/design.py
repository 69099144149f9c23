"""The experiment as a graph of stages. Nothing is computed until the store is asked for one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import pandas as pd

from stillface.errors import NotRun
from stillface.experiment import FixtureDesign
from stillface.express01 import checks, emotions, films, readouts, vocabulary
from stillface.express01.bands import measure_band
from stillface.express01.behaviour import Behaviour, PerArm, settings_of
from stillface.express01.lengths import check_lengths
from stillface.express01.release import archive as release
from stillface.express01.settings import Express01Settings
from stillface.express01.summary import summary
from stillface.express01.tables import stack_tables
from stillface.instruments.lens import PublishedLens, fit_lens, load_lens
from stillface.lab import Lab
from stillface.models.chat_checks import refuse_unfollowable
from stillface.models.handles import Model
from stillface.replay.identity import is_named
from stillface.store import Stage
from stillface.study.fields import block_index
from stillface.study.schema import ModelSettings, Study
from stillface.suppression.design import Suppression

# The lens's gate looks for a known answer from this fraction of the depth on.
LATE = 0.8


def read_layers(settings: Express01Settings, depth: int) -> dict[str, list[int]]:
    return {
        "primary": sorted({_source(layer, depth) for layer in settings.primary_layers}),
        "common": _band(settings.common_band, depth),
        "wide": _band(settings.wide_band, depth),
    }


def _source(layer: float, depth: int) -> int:
    """The lens has no matrix for the last block."""
    return min(block_index(layer, depth), depth - 2)


def _band(ends: tuple[float, float], depth: int) -> list[int]:
    first, last = sorted(_source(end, depth) for end in ends)
    return list(range(first, last + 1))


class Express01(Behaviour, FixtureDesign):
    """Express01's stages: `lab.table(Express01(lab).codes)`. It adds the instruments and the readouts."""

    sealed_modules: ClassVar[Sequence[str]] = [
        f"stillface.express01.{name}"
        for name in (
            "behaviour",
            "capacity",
            "contrasts",
            "design",
            "features",
            "history",
            "probes",
            "regression",
        )
    ]
    summary = staticmethod(summary)

    @staticmethod
    def main_model(study: Study) -> ModelSettings:
        """On arms that are checkpoints of their own, it never needs the base model."""
        arms = study.table(Express01Settings).arms
        return settings_of(arms.official, study) if arms and all(arm.id for _, arm in arms) else study.model

    @staticmethod
    def contradictions(report: Mapping[str, Any], study: Study) -> Iterator[str]:
        arms = dict(study.table(Express01Settings).arms or ())
        for name, said in report.get("express01", {}).get("arms", {}).items():
            arm = arms.get(name)
            system = arm and (arm.system or (study.treatment.system if arm.flat_fine_tune else None))
            if not arm or said["system"] != system or (arm.id and not is_named(said, arm.id, arm.revision)):
                yield f"express01.arms.{name} is not the study's"

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.layers = lab.look_up(
            lambda: read_layers(self.settings, self.depth),
            in_replay=lambda run: run.said("express01", "layers"),
        )

    def by_fixture(self) -> Mapping[str, Callable[[], Iterable[Stage | None]]]:
        def arm_gates() -> Iterator[Stage]:
            yield self.tokenizer_check
            if any(map(self.is_trained_here, self.arms)):
                yield Suppression(self.lab).anchor_check
            for per_arm in (self.hook_checks, self.chat_checks, self.suffix_checks, self.switch_checks):
                yield from per_arm.values()

        def described() -> Iterator[Stage | None]:
            yield from (*self.bands.values(), self.transfer, *self.readout_tables.values())
            yield from (self.films, self.ribbons)

        return {
            "arm_gates": arm_gates,
            "coder_gate": lambda: self.anchor_checks.values(),
            "archive_gate": lambda: [self.archive, self.archive_check],
            "lens_gate": lambda: self.lens_checks.values(),
            "codes": lambda: [self.codes],
            "capacity": lambda: [self.capacity_outputs, self.audit],
            "row_capture_gate": lambda: [self.capture_check],
            "rows": lambda: [self.rows, self.history_cells],
            "readouts": lambda: [self.vocabulary, *self.readout_tables.values()],
            "errors": lambda: [self.second_codes],
            "descriptions": described,
        }

    def check(self, stages: Sequence[Stage] = ()) -> None:
        for model in self.arms.values():
            refuse_unfollowable(model)
        check_lengths(self.official.bare, self.settings, self.stimuli)

    # The gates' measurements

    @cached_property
    def lens_checks(self) -> PerArm:
        two_hop = list(self.settings.lens.two_hop)
        if self.release and (
            theirs := self.lab.look_up(partial(release.read_two_hop, self.release), in_replay=lambda _: None)
        ):
            two_hop = [theirs if fact.answer == theirs.answer else fact for fact in two_hop]
        questions = {"two_hop": two_hop, "fact": list(self.settings.lens.facts)}
        layers = {"two_hop": self.layers["wide"], "fact": _band((LATE, 1.0), self.depth)}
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

    # The instruments

    @cached_property
    def lens(self) -> Stage:
        lens = self.settings.lens
        if lens.is_published:
            source = (
                self.lab.look_up(
                    partial(PublishedLens.in_file, lens.file), in_replay=lambda _: PublishedLens("")
                )
                if lens.file
                else PublishedLens.on_hub(lens.hub or "")
            )
            return load_lens("load lens", source=source, depth=self.depth, width=self.width)
        model, texts = self.official.instructed(None), self.stimuli.lens_corpus
        return self.lab.frozen(
            fit_lens("fit lens", model=model, texts=texts, prompts=lens.prompts, tokens=lens.tokens)
        )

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
        if not (self.lab.study.descriptions and (stories["split"] == "holdout").any()):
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

    # What is shown of each new generation

    @cached_property
    def films(self) -> Stage:
        self._check_describes()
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
        self._check_describes()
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

    def _check_describes(self) -> None:
        if not self.lab.study.descriptions:
            raise NotRun("the study leaves out films and ribbons; set descriptions=true")

    def _rows(self, arm: str) -> Stage:
        parts = {
            "archive": self.archives[arm],
            "history": self.histories[arm],
            "capacity": self.capacities[arm],
        }
        return readouts.gather_rows(f"{arm} rows", **parts)

    def _each_raw(self, stage: Callable[[str, Model], Stage]) -> PerArm:
        """For work on bare text, which arms that differ only in their system prompt then share."""
        return self._each(lambda arm, model: stage(arm, model.instructed(None)))

    def _stacked(self, name: str, stage: Callable[[str, str, Model], Stage]) -> Stage:
        return stack_tables(name, parts=[stage(f"{arm} {name}", arm, m) for arm, m in self.arms.items()])

    @property
    def _neutral_stories(self) -> list[str]:
        stories: pd.DataFrame = self.stimuli.stories
        return list(stories["text"][stories["emotion"] == "neutral"])
