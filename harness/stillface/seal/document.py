"""The preregistration in plain language, as Markdown that can be posted on a registry."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from stillface.lab import Lab
from stillface.seal.differences import name_of, shown
from stillface.seal.lock import Contents, Seal, SealedTest
from stillface.seal.phrases import model_in_words
from stillface.seal.source import Source
from stillface.suite import LOCK, PREREGISTRATIONS

DECISIONS = """\
A claim is **supported** if its estimate, with its whole 95% interval where it has one, meets the rule. It is
**refuted** if both miss the rule in every seed. It is **inconclusive** if the interval straddles the
threshold, the seeds disagree, a p-value is above its level, a claim that it presumes is not supported, or too
little valid data remains. A claim with several rules needs them all. One that needs an input which this study
lacks is reported as **not run**. Verdicts are not corrected for the number of claims.

A **gate** checks the instrument, and if it fails the run is not valid. A **control** asks whether a result is
specific. An **exploratory** test confirms nothing. Each claim's rule is quoted from its test:
`claim(estimate).is_above(threshold)`, where `published` is the paper's figure and decides nothing."""
CHECKING = f"""\
The digest covers the claims, the code that they use, the settings, the stimuli, the weights, and the
library's statistics and stage versions. `{LOCK}` lists each. Every report gives the digest
that it was held against, says whether anything differed, and lists the sealed claims that it did not reach.
A report follows this plan if its digest is the one above and its status is not `deviated`."""
REMARKS = {"primary": "It is a primary claim.", "generic": "Almost any steady shift would satisfy it."}
# What would open a tag, a link or an image.
MARKUP = re.compile(r"<(?=[A-Za-z/!?])|(?<=\])[(\[]")


def place_of(study: str, seals: Sequence[Seal]) -> str:
    """Each seal has a file of its own, so one that was posted is never written over."""
    amendment = f"-amendment-{len(seals) - 1}" if seals[1:] else ""
    return f"{PREREGISTRATIONS}/{quote(study, safe='')}{amendment}-{seals[-1].digest[:8]}.md"


def document(lab: Lab, source: Source, seals: Sequence[Seal]) -> str:
    contents = seals[-1].contents
    blocks = [
        f"# Preregistration: {_text(lab.study.name)}",
        *_history(seals),
        "## Design",
        *(f"**{heading}.** {_text(text)}" for heading, text in _design(lab, contents.settings)),
        "## How claims are decided",
        DECISIONS,
        *_claims(lab, contents, source),
        "## Checking a report against this plan",
        CHECKING,
        "## Every setting",
        _text("; ".join(f"{name} = {shown(value)}" for name, value in contents.settings.items())),
    ]
    return "\n\n".join(blocks) + "\n"


def data_statement(seal: Seal) -> str:
    if not seal.after_data:
        return "No earlier run or stored result of this study was found."
    if not (seal.seen.runs or seal.seen.stages):
        return "Data had been seen, as an earlier seal records."
    return f"Data had been seen (earlier runs: {len(seal.seen.runs)}; stored stages: {seal.seen.stages})."


def _history(seals: Sequence[Seal]) -> Iterator[str]:
    first, last = seals[0], seals[-1]
    yield f"**Digest (SHA-256):** `{last.digest}`"
    commit = f" at git commit `{last.commit}`" if last.commit else ", outside version control"
    changes = ", with changes that were not committed" if last.uncommitted else ""
    yield f"Written by stillface {last.version}{commit}{changes}."
    yield f"**Sealed** at {first.at}. {data_statement(first)}"
    for number, (before, seal) in enumerate(pairwise(seals), 1):
        yield (
            f"**Amendment {number}**, at {seal.at}, to the seal `{before.digest}`. {data_statement(seal)}"
            f" Reason: {_text(seal.reason or '')}"
        )
        yield _bullets(seal.differences)


def _design(lab: Lab, sealed: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    study, model = lab.study, lab.study.model
    precision = model.dtype + (", with 4-bit weights" if model.quantization == "nf4" else "")
    base = model_in_words(model.id, sealed["model.id"], model.revision)
    yield "Model", f"{base}, in {precision}. All randomness derives from the seed {study.seed}."
    for experiment in study.included:
        yield from experiment.design.summary(lab, sealed)
    if study.left_out:
        yield "Left out", f"The study does not run {' or '.join(study.left_out)}."


def _claims(lab: Lab, contents: Contents, source: Source) -> Iterator[str]:
    def folder_and_file(key: str) -> tuple[PurePosixPath, str]:
        return PurePosixPath(path := key.partition("::")[0]).parent, path

    def described(path: str, level: str, otherwise: str) -> Iterator[str]:
        """The first paragraph of a file's description is its heading."""
        text = ast.get_docstring(source.modules[path].tree) if path in source.modules else None
        heading, *rest = (text or otherwise).split("\n\n")
        yield f"{level} {_text(heading)}"
        yield from map(_text, rest)

    def turn(key: str) -> int:
        """That of its experiment in a run, or -1 for a claim that has none."""
        markers = contents.tests[key].markers
        return next((place for place, one in enumerate(lab.study.experiments) if one.name in markers), -1)

    keys = [key for key, test in contents.tests.items() if not lab.study.left_out.keys() & set(test.markers)]
    keys.sort(key=lambda key: (turn(key), folder_and_file(key)))
    for folder, in_folder in groupby(keys, lambda key: folder_and_file(key)[0]):
        if str(folder) == "experiments":
            yield "## Claims"
        else:
            yield from described(f"{folder}/__init__.py", "##", folder.name)
        for (_, path), in_file in groupby(in_folder, folder_and_file):
            yield from described(path, "###", PurePosixPath(path).stem.removeprefix("test_"))
            tests = list(in_file)
            for key in tests:
                yield from _claim(key, contents.tests[key])
            module = source.modules[path]
            own = [statement for key in tests for statement in module.definitions.get(key.split("::")[1], [])]
            if helpers := [statement for statement in module.with_helpers(*own) if statement not in own]:
                yield from ("They use:", _code(module.quote(*helpers)))
    if gates := source.gate_rules():
        yield from ("## The gates' rules", _code("\n\n".join(gates)))


def _claim(key: str, test: SealedTest) -> Iterator[str]:
    kinds = " or ".join(dict.fromkeys(test.claims.values()))
    yield f"**`{name_of(key)}`** ({kinds}). {_text(test.hypothesis) or 'No hypothesis is stated.'}"
    yield _code("\n".join(test.rules)) if test.rules else f"Its rule is made by code, in {_text(key)}."
    points = []
    if cases := [name.partition("[")[2][:-1] for name in test.claims if "[" in name]:
        points.append(f"It is decided separately for: {', '.join(cases)}.")
    for marker, _, values in (marker.partition(": ") for marker in test.markers):
        if marker == "presumes":
            points.append(f"It is inconclusive unless these are supported: {values}.")
        elif marker in REMARKS:
            points.append(REMARKS[marker])
    if points:
        yield _bullets(points)


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}python\n{text}\n{fence}"


def _bullets(points: Sequence[str]) -> str:
    return "\n".join(f"- {_text(point)}" for point in points)


def _text(text: str) -> str:
    return MARKUP.sub(lambda found: f"\\{found[0]}", " ".join(text.split()))
