"""The Express01 release (wolframs/jspace-probes) as our tables."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import InputError, Unrecorded
from stillface.express01.archive import check_archive, row_id
from stillface.express01.coding import attach_codes
from stillface.express01.history import LAST_TURN
from stillface.express01.readouts import LABELS, read_prevalence
from stillface.express01.release import archive as layout
from stillface.express01.release.captures import BLOCKS, FOLDER, Capture, planned_rows
from stillface.express01.settings import ARMS, EMOTIONS, RELEASE_ARCHIVE, RELEASE_CODES, Express01Settings
from stillface.express01.stimuli import Express01Stimuli
from stillface.express01.vocabulary import CONTROLS, TARGET
from stillface.replay.clones import Clone, Release
from stillface.replay.releases import STUDY, UNSTATED, ReleaseReader
from stillface.store import Result, digest
from stillface.study.schema import Study

NAME = "Express01"
SCORES, VOCABULARY = f"{RELEASE_CODES}/scores.json", "results/express01/vocabulary.json"
# Any of these makes a folder a clone.
MARKS = (SCORES, RELEASE_ARCHIVE, FOLDER, VOCABULARY, "results/express01/analysis.json")
# The protocol's own, counted from 0.
LAYERS = {"primary": [21, 24, 28, 32], "common": list(range(21, 35)), "wide": list(range(16, 37))}
JUDGES = {"codes": "opus", "second_codes": "sonnet"}
NOTES = [
    "The vocabulary is the authors', and the regressions are fitted again on their readouts.",
    "The release has no hidden states, so the emotion probe has no random directions to be held against.",
]


@dataclass
class Word:
    word: str
    ids: list[int]
    weight: float


@dataclass
class Vocabulary:
    selected: list[Word]
    controls: list[list[Word]]


@dataclass
class Vocabularies:
    library: Vocabulary
    walk: Vocabulary


@dataclass
class Rows:
    """The captures that the clone has. Each is reduced as it is read, since together they are 170 MB."""

    labels: list[dict[str, Any]] = field(default_factory=list)
    words: list[pd.DataFrame] = field(default_factory=list)
    depths: list[pd.DataFrame] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)
    bands: dict[str, list[int] | None] = field(default_factory=lambda: dict.fromkeys(ARMS))
    # The kind of row that each absent file is of.
    absent: dict[str, str] = field(default_factory=dict)

    def add(self, labels: dict[str, Any], capture: Capture) -> None:
        if labels["kind"] == "archive" and not capture.response_replay:
            raise KeyError("response_replay")
        self.labels.append({**labels, "prefix_ids": capture.prefix_ids})
        self.words.append(pd.DataFrame(capture.words()).assign(id=labels["id"]))
        depths = pd.DataFrame(capture.depths(), columns=[*EMOTIONS, "norm"])
        self.depths.append(depths.assign(id=labels["id"], layer=range(BLOCKS)))
        if labels["kind"] == "capacity":
            self.outputs.append({**labels, **capture.outputs()})
        if {"lo", "hi"} <= (band := capture.emotion.bands).keys():
            self.bands[labels["arm"]] = [int(band["lo"]), int(band["hi"])]

    def need(self, kind: str | None = None) -> None:
        if absent := [file for file, its in self.absent.items() if kind in (None, its)]:
            others = f", nor {len(absent) - 1} more of its captures" if absent[1:] else ""
            raise Unrecorded(f"the clone has no {absent[0]}{others}")

    def table(self, kind: str | None = None) -> pd.DataFrame:
        self.need(kind)
        table = pd.DataFrame(self.labels, columns=[*LABELS, "prefix_ids"])
        return table[table["kind"] == kind] if kind else table

    def capacity(self) -> pd.DataFrame:
        self.need("capacity")
        return pd.DataFrame(self.outputs).drop(columns="kind")

    def stacked(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        self.need()
        return pd.concat(tables, ignore_index=True)


def read(clone: Clone, study: Study) -> tuple[Release, Study]:
    release, rows = Release(notes=list(NOTES)), Rows()
    release.gather("archive", _archive, clone)
    for name, judge in JUDGES.items():
        release.gather(name, _codes, clone, judge, release.tables.get("archive"))
    release.gather("vocabulary", _vocabulary, clone)
    for file, labels in planned_rows().items():
        if not clone.has(file):
            rows.absent[file] = labels["kind"]
            continue
        with clone.shaping(file):
            rows.add(labels, clone.json(file, Capture))
    release.stage_facts |= {f"band_{arm}": {"band": band} for arm, band in rows.bands.items()}
    release.gather("archive_check", _archive_check, release, rows)
    release.gather("capacity_outputs", rows.capacity)
    release.gather("express01_rows", rows.table)
    release.gather("word_readouts", rows.stacked, rows.words)
    release.gather("depth_readouts", rows.stacked, rows.depths)
    release.gather("prevalence", _prevalence, release)
    release.gather("projections", _projections, release)
    return release, _described(study, release, clone.folder)


# The authors coded no capacity output, so an audit is the one input that a replay can take.
READER = ReleaseReader(NAME, MARKS, read, settable=["express01.stimuli.audit"])


def _described(study: Study, release: Release, folder: Path) -> Study:
    """It also completes the release's record, and adds the user's audit to its tables."""
    settings = study.table(Express01Settings)
    if not settings.arms:
        raise InputError(f"the {STUDY} study must name Express01's arms, which the report describes")
    bare = dict.fromkeys(("adapter", "adapter_revision", "system"))
    arms = {
        name: {"id": arm.id, "revision": arm.revision or UNSTATED, "quantization": arm.quantization, **bare}
        for name, arm in settings.arms
    }
    official = {field: arms["official"][field] for field in ("id", "revision")}
    release.record = {"model": {**official, "blocks": BLOCKS}, "express01": {"arms": arms, "layers": LAYERS}}
    if settings.stimuli.audit:
        release.tables["witness_audit"] = audit = Express01Stimuli.load(study).audit
        release.record["stimuli"] = {"express01.audit": digest(audit)}
    return _changed(
        study,
        model=_changed(study.model, **official),
        basis=_changed(study.basis, layer="search"),
        express01=_changed(settings, stimuli=_changed(settings.stimuli, release=folder)),
    )


def _changed(settings: Any, **fields: Any) -> Any:
    return settings.model_copy(update=fields)


def _archive(clone: Clone) -> pd.DataFrame:
    for file in layout.CONVERSATIONS.values():
        clone.read(file)
    return pd.concat(layout.read_archives(clone.folder).values(), ignore_index=True)


def _codes(clone: Clone, judge: str, archive: pd.DataFrame | None) -> pd.DataFrame:
    """Without the conversations there are still the codes, though not the replies or their caps."""
    clone.read(SCORES)
    scores = layout.read_scores(clone.folder, judge, complete=judge == JUDGES["codes"])
    if archive is not None:
        coded = attach_codes.function(None, archives=[Result(archive)], codes=scores.assign(evidence=None))
        return coded.table.drop(columns="evidence")
    table = layout.planned_replies().merge(scores.astype({"intensity": float}), on="id", how="left")
    return table.assign(intensity_failure=pd.Series(dtype="string"))


def _vocabulary(clone: Clone) -> pd.DataFrame:
    rows = []
    for topic, words in vars(clone.json(VOCABULARY, Vocabularies)).items():
        sets = [words.selected, *words.controls]
        if len(sets) != 1 + len(CONTROLS) or not all(sets) or not all(word.ids for word in words.selected):
            raise clone.damaged(VOCABULARY, f"{topic} needs target words with ids, and five sets of controls")
        for name, members in zip([TARGET, *CONTROLS], sets, strict=True):
            rows += [{"set": name, **vars(word), "vocabulary": topic} for word in members]
    return pd.DataFrame(rows)


def _archive_check(release: Release, rows: Rows) -> pd.DataFrame:
    archive, cells = release.table("archive"), rows.table("history")
    cells = cells[(cells["arm"] == "official") & (cells["user_tone"] == cells["assistant_tone"])]
    originals = [row_id(c.arm, c.topic, c.user_tone, c.detail, LAST_TURN) for c in cells.itertuples()]
    history = Result(cells.assign(original=originals))
    return check_archive.function(None, archives=[Result(archive)], history=history).table


def _prevalence(release: Release) -> pd.DataFrame:
    rows, vocabulary = (Result(release.table(name)) for name in ("express01_rows", "vocabulary"))
    return read_prevalence.function(None, rows=[rows], vocabulary=vocabulary).table


def _projections(release: Release) -> pd.DataFrame:
    rows, depths = release.table("express01_rows"), release.table("depth_readouts")
    depths = depths[depths["id"].isin(rows["id"][rows["kind"] == "archive"])]
    means = {
        (band, "emotion"): depths[depths["layer"].isin(LAYERS[band])].groupby("id")[list(EMOTIONS)].mean()
        for band in ("common", "wide")
    }
    table = pd.concat(means, names=["band", "set"]).set_axis(range(len(EMOTIONS)), axis=1)
    return table.add_prefix("z").reset_index()
