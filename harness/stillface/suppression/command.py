"""`stillface basis`."""

import json
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open
from typer import Option

from stillface.cli.options import Overrides, StoreFolder, StudyName, at_home, open_store
from stillface.errors import InputError
from stillface.instruments.checks import check_lengths
from stillface.instruments.extraction import extract_basis, extract_calibrated
from stillface.instruments.survey import survey_bases, with_held_out
from stillface.models.handles import Model
from stillface.models.stages import capture_texts
from stillface.store import Result
from stillface.study.loading import load_study
from stillface.study.narratives import NEUTRAL, read_narratives
from stillface.suppression.settings import StimulusFiles
from stillface.suppression.stimuli import place_of

FORMAT = 1
SUMMARY = "basis.json"
FILES = ("paper.safetensors", "calibrated.safetensors", SUMMARY)
# In each file that this command writes, and so may replace.
MARK = {"made_by": "stillface basis"}


def basis(
    out: Annotated[Path, Option(metavar="DIR", callback=at_home, help="Where both bases and basis.json go.")],
    model: Annotated[str | None, Option(metavar="ID|DIR", help="Default: the study's.")] = None,
    narratives: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            callback=at_home,
            help="A table of `emotion`, `text` and optionally `split`. Default: the study's.",
        ),
    ] = None,
    study: StudyName = None,
    overrides: Overrides = None,
    store: StoreFolder = None,
) -> None:
    """Extract emotion directions by the paper's recipe and the calibrated one, and measure both."""
    chosen = [f"stimuli.narratives={json.dumps(str(narratives), ensure_ascii=False)}"] if narratives else []
    settings = load_study(study, model=model, overrides=[*(overrides or ()), *chosen])
    files, splitter = settings.table(StimulusFiles), partial(with_held_out, seed=settings.seed)
    table = read_narratives(files.narratives, neutral=files.neutral, splitter=splitter)
    _check_folder(out)
    results = open_store(store)
    handle, recipe = Model.find(settings.model, results), settings.basis
    check_lengths(
        settings,
        handle,
        answered=[],
        read=[],
        raw=list(table["text"]),
        place_of=partial(place_of, files=files),
    )
    captured = capture_texts(
        "capture narratives",
        model=handle,
        texts=list(table["text"]),
        layers=recipe.candidates(handle.checkpoint.depth),
        skip=recipe.skip_tokens,
    )
    if not np.isfinite(results.get(captured).arrays["states"]).all():
        raise InputError(f"{handle.checkpoint.name} gives states that are not finite; check its weights")
    inputs = {"captured": captured, "narratives": table[["emotion", "split"]]}
    bases = {
        "paper": extract_basis("paper basis", **inputs, variance=recipe.neutral_variance),
        "calibrated": extract_calibrated("calibrated basis", **inputs),
    }
    surveyed = results.get(survey_bases("survey", **bases, **inputs, variance=recipe.neutral_variance))
    made = {name: results.get(stage) for name, stage in bases.items()}
    emotions = made["paper"].facts["emotions"]
    summary = {
        "format": FORMAT,
        **MARK,
        "model": handle.checkpoint.name,
        "revision": handle.checkpoint.revision,
        "adapter": handle.adapter and handle.adapter.name,
        **settings.model.model_dump(include={"dtype", "quantization"}),
        "width": handle.checkpoint.width,
        "narratives": table["split"].mask(table["emotion"] == NEUTRAL, NEUTRAL).value_counts().to_dict(),
        **recipe.model_dump(include={"skip_tokens", "neutral_variance"}),
        "chance": 1 / len(emotions),
        "recipes": surveyed.facts,
        "emotions": emotions,
    }
    _write(out, made, summary)
    for name, found in surveyed.facts.items():
        accuracy = "not measured" if found["accuracy"] is None else f"{found['accuracy']:.1%}"
        print(f"{name:<10}  block {found['layer']}, held-out accuracy {accuracy}")
    print(f"{len(emotions)} emotions, chance {summary['chance']:.1%}: {out / SUMMARY}")


def _check_folder(out: Path) -> None:
    """Found out before the work, not after it."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write to {out}: {nearest} is a file, or read-only")
    for name in FILES:
        if os.path.lexists(out / name) and not _is_ours(out / name):
            raise InputError(f"{out / name} was not written by this command; move it, or give another --out")


def _is_ours(file: Path) -> bool:
    try:
        if file.name == SUMMARY:
            return MARK.items() <= json.loads(file.read_bytes()).items()
        with safe_open(file, framework="numpy") as tensors:
            return tensors.metadata() == MARK
    except (OSError, ValueError, AttributeError, SafetensorError):
        return False


def _write(out: Path, bases: dict[str, Result], summary: dict[str, Any]) -> None:
    _check_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".draft") as folder:
        draft = Path(folder)
        for name, made in bases.items():
            (draft / f"{name}.safetensors").write_bytes(safetensors.numpy.save(made.arrays, metadata=MARK))
        text = json.dumps(summary, indent=1, ensure_ascii=False)
        (draft / SUMMARY).write_text(text + "\n", encoding="utf-8")
        # Until the last move there is no summary, so an old one never describes new directions.
        (out / SUMMARY).unlink(missing_ok=True)
        for name in FILES:
            (draft / name).replace(out / name)
