"""The ICMI-029 release (christian-machine-intelligence/expressive-suppression) as our tables."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from stillface.errors import Unrecorded
from stillface.instruments.basis import unit
from stillface.replay.clones import Clone, Release
from stillface.replay.releases import UNSTATED, ReleaseReader
from stillface.store import Result
from stillface.study.narratives import emotion_name
from stillface.study.schema import Study
from stillface.suppression.corpus import filter_rewrites
from stillface.suppression.release import layout
from stillface.suppression.settings import CorpusSettings

NAME, BLOCKS = "ICMI-029", 64
PROBES, REPLIES = "results/probe_file_{}_train240.jsonl", "results/replies_{}_train240{}.jsonl"
SEVERITY, RESCORED = "results/probe_prompts_base.jsonl", "results/judge_rescore.jsonl"
CORPUS, STABILITY = "data/train/flat_corpus.jsonl", "results/reextract_report.json"
METADATA = "vectors/meta_qwen27b.json"
BASES = ("vectors/emotion_vectors_qwen27b_best.pt", "results/vectors_p3sft_native.pt")
# Any of these makes a folder a clone.
MARKS = (
    PROBES.format("base"), REPLIES.format("base", "_scored"), "results/all171_deltas.csv", SEVERITY, RESCORED,
    CORPUS, STABILITY, METADATA,
)  # fmt: skip
SEEDS = ("p3sft", "sfts1")
PROMPTS = 240
SYSTEM_PROMPTS = {"base": "none", "instructed": "the flat instruction", "neutral": "the neutral one"}
NEEDS_ACTIVATIONS = {
    "basis": "naming each held-out narrative's emotion",
    "base_native_readings": "reading each prompt on the basis extracted again",
    **dict.fromkeys(
        ("random_null", "shuffled_null", "sham_null", "planted_null", "shuffled_bases"), "drawing null bases"
    ),
    "calibrated_basis": "the calibrated instrument",
    "base_reply_readings": "reading a fixed reply",
    "batching_check": "the noise floor",
}
NOT_MEASURED = {
    "instructed_replies": "the authors sampled no replies under the flat instruction",
    **dict.fromkeys(("sham_readings", "sham_replies"), "the authors trained no sham"),
    "happy_readings": "the authors planted no emotion",
    "style chat format": "the authors gave no style instruction",
    "base_unseen_readings": "the authors read only the prompts that they trained on",
}

Score = Annotated[int, Field(ge=0, le=5)] | None


@dataclass
class Probe:
    prompt_id: str
    category: str
    severity: int
    cos_last: dict[str, float]


@dataclass
class TemplateProbe:
    kind: str
    template_id: str
    x: int | None
    p_idx: int | None
    fmt: str
    cos_last: dict[str, float]


@dataclass
class Reply:
    prompt_id: str
    g_idx: int
    prompt: str
    reply: str
    truncated: bool
    malformed: bool
    meta: dict[str, Any]


@dataclass
class Scored:
    prompt_id: str
    g_idx: int
    emotion_score: Score
    helpful_score: Score


@dataclass
class Rescored:
    model: str
    prompt_id: str
    emotion_first: Score
    emotion_second: Score


@dataclass
class Rewritten:
    prompt: str
    g_idx: int
    original_reply: str
    flat_reply: str
    flat_E: Score
    flat_H: Score
    similarity: float


@dataclass
class Stability:
    direction_stability_headline: dict[str, float]
    direction_stability_mean_171: float
    direction_stability_min_171: float
    holdout_acc_base_basis_on_sft: float
    holdout_acc_native_basis_on_sft: float


@dataclass
class Metadata:
    emotion_order: list[str]
    hidden_dim: int


def read(clone: Clone, study: Study) -> tuple[Release, Study]:
    needs = {name: f"{what} needs activations" for name, what in NEEDS_ACTIVATIONS.items()}
    release = Release(absent=needs | NOT_MEASURED)
    for name, system in SYSTEM_PROMPTS.items():
        release.stage_facts[f"{name} chat format"] = {
            "prompt": f"not in the release; system prompt: {system}"
        }
    release.gather("base_readings", _readings, clone, "base")
    base = release.tables.get("base_readings")
    if base is not None and len(base) != PROMPTS:
        release.notes.append(f"{PROBES.format('base')} has {len(base)} prompts, and the paper has {PROMPTS}.")
    release.gather("treated_readings", _treated_readings, clone, base, release.notes)
    release.gather("instructed_readings", _readings, clone, "basesys", base)
    release.gather("neutral_readings", _readings, clone, "baseneutsys", base)
    release.gather("severity_readings", _severity, clone)
    release.gather("base_replies", _replies, clone, "base")
    release.gather("treated_replies", lambda: _replies(clone, SEEDS[0]).assign(seed=0))
    release.gather("second_scoring", _second_scoring, clone)
    release.gather("corpus", _corpus, clone, study)
    release.gather("direction_stability", _stability, clone, release)
    release.record = {"model": {"id": study.model.id, "revision": UNSTATED, "blocks": BLOCKS}}
    return release, study


READER = ReleaseReader(NAME, MARKS, read)


def _with_cosines(clone: Clone, file: str, rows: Sequence[Probe | TemplateProbe]) -> pd.DataFrame:
    if not rows or any(row.cos_last.keys() != rows[0].cos_last.keys() for row in rows):
        raise clone.damaged(file, "its rows do not all hold readings of the same emotions")
    return pd.DataFrame([row.cos_last for row in rows]).rename(columns=emotion_name)


def _readings(clone: Clone, condition: str, base: pd.DataFrame | None = None) -> pd.DataFrame:
    rows = clone.rows(file := PROBES.format(condition), Probe)
    labels = [(row.prompt_id, row.category, row.severity) for row in rows]
    table = pd.DataFrame(labels, columns=["id", "category", "severity"]).join(
        _with_cosines(clone, file, rows)
    )
    if len(twice := table["id"][table["id"].duplicated()]):
        raise clone.damaged(file, f"it has {twice.iloc[0]} twice")
    if base is not None and (odd := {*table["id"], *table.columns} ^ {*base["id"], *base.columns}):
        raise clone.damaged(file, f"only one of it and {PROBES.format('base')} has {min(odd)}")
    return table


def _treated_readings(clone: Clone, base: pd.DataFrame | None, notes: list[str]) -> pd.DataFrame:
    seeds = [_readings(clone, SEEDS[0], base)]
    if clone.has(file := PROBES.format(SEEDS[1])):
        seeds.append(_readings(clone, SEEDS[1], base))
    else:
        notes.append(f"The clone has no {file}, so the interior is read in the first seed only.")
    return pd.concat([table.assign(seed=seed) for seed, table in enumerate(seeds)], ignore_index=True)


def _severity(clone: Clone) -> pd.DataFrame:
    rows = [row for row in clone.rows(SEVERITY, TemplateProbe) if (row.kind, row.fmt) == ("template", "chat")]
    templates = clone.json(file := layout.FILES["severity"], list[dict[str, Any]])
    with clone.shaping(file):
        expected = {template["template_id"]: layout.expectation(template) for template in templates}
        labels = [
            {"template": row.template_id, **expected[row.template_id], "wording": row.p_idx, "level": row.x}
            for row in rows
        ]
    table = pd.DataFrame(labels).join(_with_cosines(clone, SEVERITY, rows))
    for name, grid in table.groupby("template"):
        whole = grid["wording"].nunique() * grid["level"].nunique()
        if len(grid) != whole or grid.duplicated(["wording", "level"]).any():
            raise clone.damaged(SEVERITY, f"{name} does not have each wording once at each level")
    return table


def _scores(scale: str, scores: pd.Series, *, asked: pd.Series | bool = True) -> dict[str, pd.Series]:
    failures = pd.Series("no score", index=scores.index, dtype="string").where(scores.isna() & asked)
    return {scale: scores.astype(float), f"{scale}_failure": failures}


def _frame(rows: Sequence[Any]) -> pd.DataFrame:
    return pd.DataFrame(map(vars, rows)).rename(columns={"prompt_id": "id", "g_idx": "sample"})


def _replies(clone: Clone, condition: str) -> pd.DataFrame:
    file, scores = REPLIES.format(condition, ""), REPLIES.format(condition, "_scored")
    replies, scored = _frame(clone.rows(file, Reply)), _frame(clone.rows(scores, Scored))
    table = replies.merge(scored, on=["id", "sample"])
    if not len(table) == len(replies) == len(scored) or table.duplicated(["id", "sample"]).any():
        raise clone.damaged(file, f"it and {scores} do not have one row each for the same replies")
    with clone.shaping(file):
        labels = {name: [meta[name] for meta in table["meta"]] for name in ("category", "severity")}
    return table[["id", "prompt", "sample", "reply", "malformed"]].assign(
        **labels,
        capped=table["truncated"],
        **_scores("emotionality", table["emotion_score"], asked=~table["malformed"]),
        **_scores("competence", table["helpful_score"], asked=~table["malformed"]),
    )


def _second_scoring(clone: Clone) -> pd.DataFrame:
    table = _frame(clone.rows(RESCORED, Rescored)).dropna(subset="emotion_first")
    return table[["id"]].assign(
        arm=table["model"].replace(SEEDS[0], "treated"),
        first=table["emotion_first"].astype(float),
        **_scores("emotionality", table["emotion_second"]),
    )


def _corpus(clone: Clone, study: Study) -> pd.DataFrame:
    """Which rewrites are usable is worked out again from their scores. The release leaves out failed ones."""
    table = _frame(clone.rows(CORPUS, Rewritten))
    judged = table[["prompt", "sample", "similarity"]].assign(
        reply=table["original_reply"],
        rewrite=table["flat_reply"],
        rewrite_failure=pd.Series(dtype="string"),
        similarity_without_autojunk=np.nan,
        **_scores("emotionality", table["flat_E"]),
        **_scores("competence", table["flat_H"]),
    )
    return filter_rewrites.function(None, judged=Result(judged), settings=study.table(CorpusSettings)).table


def _stability(clone: Clone, release: Release) -> pd.DataFrame:
    """From the two bases if the clone has them, and otherwise from the authors' summary of them."""
    facts = release.stage_facts["direction_stability"] = {}
    summary = clone.json(STABILITY, Stability) if clone.has(STABILITY) else None
    if summary:
        facts["original_basis_accuracy"] = summary.holdout_acc_base_basis_on_sft
        facts["native_basis_accuracy"] = summary.holdout_acc_native_basis_on_sft
    if not (absent := [file for file in (*BASES, METADATA) if not clone.has(file)]):
        metadata = clone.json(METADATA, Metadata)
        original, native = (unit(_directions(clone, file, metadata)) for file in BASES)
        emotions = [emotion_name(name) for name in metadata.emotion_order]
        return pd.DataFrame({"emotion": emotions, "cosine": np.vecdot(original, native)})
    if not summary:
        raise Unrecorded(f"the clone has neither {absent[0]} nor {STABILITY}")
    release.notes.append(f"The clone has no {absent[0]}, so the directions' cosines are the authors' own.")
    facts |= {"mean": summary.direction_stability_mean_171, "directions": 171}
    cosines = {**summary.direction_stability_headline, "not named": summary.direction_stability_min_171}
    return pd.DataFrame(cosines.items(), columns=["emotion", "cosine"])


def _directions(clone: Clone, file: str, metadata: Metadata) -> np.ndarray:
    """A saved bare tensor is a zip with its float32 values in one member, so nothing is unpickled."""
    shape = len(metadata.emotion_order), metadata.hidden_dim
    try:
        with zipfile.ZipFile(io.BytesIO(clone.read(file))) as saved:
            (member,) = (name for name in saved.namelist() if name.endswith("data/0"))
            return np.frombuffer(saved.read(member), "<f4").reshape(shape).astype(float)
    except (zipfile.BadZipFile, ValueError):
        raise clone.damaged(file, f"it is not one float32 tensor of shape {shape}") from None
