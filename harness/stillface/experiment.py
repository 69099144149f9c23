"""The seam between the core and an experiment. The bundled ones use this, and so can yours.

A suite's conftest.py lists its experiments. Each then gets its table in a study, its stages in the plan, the
seal and the workers' queue, and its section of the page. docs/your-experiment.md builds a small one.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from stillface.errors import InputError, NotRun, Unrecorded
from stillface.store import Stage
from stillface.study.fields import Section
from stillface.study.schema import ModelSettings, Study

if TYPE_CHECKING:
    from stillface.judges.interface import Scale
    from stillface.lab import Lab
    from stillface.replay.releases import ReleaseReader
    from stillface.reports.page.evidence import Evidence, Finding

# An experiment's name is also a marker and a field of report.json, so it cannot be one that is there already.
RESERVED = {
    *(
        "prereg",
        "gate",
        "control",
        "exploratory",
        "primary",
        "generic",
        "presumes",
        "format",
        "run",
        "started",
    ),
    *(
        "seconds",
        "exit_code",
        "complete",
        "valid",
        "problems",
        "peak_memory_gb",
        "claims",
        "study",
        "stimuli",
    ),
    *(
        "versions",
        "hardware",
        "deselected",
        "unreached",
        "left_out",
        "selection",
        "replay",
        "stages",
        "tables",
    ),
    "files",
}


class Design:
    """An experiment as a graph of stages. Building it reads files and finds models, and computes nothing.

    class Brevity(Design):
        def __init__(self, lab):
            self.lengths = count_words("lengths", model=lab.model)

        def stages(self):
            return [self.lengths]
    """

    # The library's modules that lay out its stages or turn their tables into estimates. A seal covers their
    # text. It covers the code in a suite's own folder without being told.
    sealed_modules: ClassVar[Sequence[str]] = ()

    def __init__(self, lab: "Lab") -> None:
        self.lab = lab

    def stages(self) -> Iterable[Stage]:
        """Every stage that a claim can ask for. Those that they rest on need not be listed."""
        raise NotImplementedError

    def stages_for(self, fixtures: Collection[str]) -> Iterable[Stage]:
        """Those that tests with these fixtures can ask for, so that a selection is priced by itself."""
        return self.stages()

    def check(self, stages: Sequence[Stage] = ()) -> None:
        """Raise `InputError` for whatever cannot be measured, before any weights load. `stages` will run."""

    # These need no model, so they work where the design itself cannot be built.

    @staticmethod
    def summary(lab: "Lab", sealed: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
        """Headed paragraphs for the written preregistration. `sealed` has every setting, by dotted name."""
        return ()

    @staticmethod
    def main_model(study: Study) -> ModelSettings:
        """The model that a run of this experiment alone is said to be of."""
        return study.model

    @staticmethod
    def contradictions(report: Mapping[str, Any], study: Study) -> Iterable[str]:
        """For `stillface verify`: where what a report says of its models is not what its study asked for."""
        return ()


class FixtureDesign(Design):
    """A large design, which says what each of its fixtures measures."""

    def by_fixture(self) -> Mapping[str, Callable[[], Iterable[Stage | None]]]:
        """Each list is made only when it is wanted, and may raise `NotRun`."""
        raise NotImplementedError

    def stages(self) -> Iterator[Stage]:
        return self.stages_for(self.by_fixture())

    def stages_for(self, fixtures: Collection[str]) -> Iterator[Stage]:
        for fixture, stages in self.by_fixture().items():
            with suppress(NotRun):
                yield from filter(None, stages()) if fixture in fixtures else ()


class Stimuli:
    """An experiment's texts, as a dataclass. Each field's hash is in the report and the seal.

    Their files belong in a table called `stimuli`, whose paths are then no part of either.
    """

    @classmethod
    def load(cls, study: Study) -> Self:
        raise NotImplementedError

    @classmethod
    def stand_in(cls, report: Mapping[str, Any]) -> Self:
        """Blank texts from which the design can be built, so that a run verifies without its files."""
        raise Unrecorded("its stimuli are not here as they were measured")


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    """What a suite's conftest.py lists.

    BREVITY = Experiment(name="brevity", title="Brevity", settings=BrevitySettings, design=Brevity)
    """

    # Also its marker, its table in a study and its section of report.json.
    name: str
    title: str
    design: type[Design]
    # The model of its table, or of several tables by their names. A study without them leaves it out.
    settings: type[Section] | Mapping[str, type[Section]] | None = None
    stimuli: type[Stimuli] | None = None
    # What it has the judge score, with each scale's anchors.
    scales: Callable[["Lab"], Sequence["Scale"]] = lambda lab: ()
    # By file name. Each function's parameters name the tables that it reads, and it returns a `Chart`.
    plots: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    # The page opens with the question, and with the lines that `findings` draw from the verdicts.
    question: str = ""
    findings: Sequence[Callable[["Evidence"], "Finding | None"]] = ()
    limits: Sequence[str] = ()
    # A Jinja template for its section of the page, in place of its plots one after another.
    section: Path | None = None
    release: "ReleaseReader | None" = None

    def __post_init__(self) -> None:
        if not self.name.isidentifier() or self.name in RESERVED:
            raise InputError(f"an experiment cannot be called {self.name!r}; choose another single word")
        if taken := {self.name, *self.tables} & {*Study.model_fields, *vars(Study)}:
            raise InputError(f"every study has {min(taken)} already; give the experiment another name")

    @property
    def tables(self) -> Mapping[str, type[Section]]:
        return {self.name: self.settings} if isinstance(self.settings, type) else self.settings or {}
