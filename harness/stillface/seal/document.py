"""The preregistration in plain language, as Markdown that can be posted on a registry."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from stillface.lab import Lab
from stillface.seal.design import design_of
from stillface.seal.differences import name_of, shown
from stillface.seal.files import suite_files
from stillface.seal.lock import Contents, Seal, SealedTest, checksum
from stillface.seal.source import Source
from stillface.seal.wording import gates_without_tests
from stillface.suite import LOCK, PREREGISTRATIONS

DECISIONS = """\
A claim is **supported** if its estimate, with its whole 95% interval where it has one, meets the rule. It is
**refuted** if both miss the rule in every seed. It is **inconclusive** if the interval straddles the
threshold, the seeds disagree, a p-value is above its level, a claim that it presumes is not supported, or too
little valid data remains. A claim with several rules needs them all. One that needs an input which this study
lacks is reported as **not run**. Verdicts are not corrected for the number of claims.

A **gate** checks the instrument, and if it fails the run is not valid. A **control** asks whether a result is
specific. An **exploratory** test confirms nothing. In a rule, the brackets name the quantity that is
estimated: first the measurement, and then what is computed from it."""
CHECKING = f"""\
The digest covers the claims, the code that they use, the settings, the stimuli and the library's analysis
code. `{LOCK}` lists each. Every report gives the digest that it was held against, says whether
anything differed, and lists the sealed claims that it did not reach. A report follows this plan if its digest
is the one above and its status is not `deviated`."""
REMARKS = {"primary": "It is a primary claim.", "generic": "Almost any steady shift would satisfy it."}
# What would open a tag, a link or an image.
MARKUP = re.compile(r"<(?=[A-Za-z/!?])|(?<=\])[(\[]")


def place_of(study: str, seals: Sequence[Seal]) -> str:
    """Each seal has a file of its own, so one that was posted is never written over."""
    amendment = f"-amendment-{len(seals) - 1}" if seals[1:] else ""
    return f"{PREREGISTRATIONS}/{quote(study, safe='')}{amendment}-{seals[-1].digest[:8]}.md"


def document(lab: Lab, root: Path, seals: Sequence[Seal]) -> str:
    contents = seals[-1].contents
    blocks = [
        f"# Preregistration: {_text(lab.study.name)}",
        *_history(seals),
        "## Design",
        *(f"**{heading}.** {_text(text)}" for heading, text in design_of(lab, contents.settings)),
        "## How claims are decided",
        DECISIONS,
        *_claims(contents, Source(suite_files(root))),
        "## Checking a report against this plan",
        CHECKING,
        "## Every setting",
        _table(("setting", "value"), {name: shown(value) for name, value in contents.settings.items()}),
        "## Hashes",
        _table(
            ("of", "SHA-256"),
            {
                "the library's analysis code": checksum(contents.analysis),
                **{f"stimuli: {name}": value for name, value in contents.stimuli.items()},
                **{path: file.sha256 for path, file in contents.files.items()},
            },
        ),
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


def _claims(contents: Contents, source: Source) -> Iterator[str]:
    def folder_and_file(key: str) -> tuple[PurePosixPath, str]:
        return PurePosixPath(path := key.partition("::")[0]).parent, path

    def described(path: str, level: str, otherwise: str) -> Iterator[str]:
        """The first paragraph of a file's description is its heading."""
        text = ast.get_docstring(source.modules[path].tree) if path in source.modules else None
        heading, *rest = (text or otherwise).split("\n\n")
        yield f"{level} {_text(heading)}"
        yield from map(_text, rest)

    keys = sorted((key for key, test in contents.tests.items() if test.claims), key=folder_and_file)
    # As in a run, Express01 follows the experiment that it builds on.
    keys.sort(key=lambda key: folder_and_file(key)[0].name == "express01")
    for folder, in_folder in groupby(keys, lambda key: folder_and_file(key)[0]):
        if str(folder) == "experiments":
            yield "## Claims"
        else:
            yield from described(f"{folder}/__init__.py", "##", folder.name)
        for (_, path), in_file in groupby(in_folder, folder_and_file):
            yield from described(path, "###", PurePosixPath(path).stem.removeprefix("test_"))
            for key in in_file:
                yield from _claim(key, contents.tests[key])
    if gates := gates_without_tests(source):
        yield "## Further gates"
        for name, rules in gates.items():
            yield from (f"**`{name}`** (gate).", _bullets([f"Rule: {rule}." for rule in rules]))


def _claim(key: str, test: SealedTest) -> Iterator[str]:
    kinds = " or ".join(dict.fromkeys(test.claims.values()))
    yield f"**`{name_of(key)}`** ({kinds}). {_text(test.hypothesis) or 'No hypothesis is stated.'}"
    points = [f"Rule: {rule}." for rule in test.rules] or [f"Rule: as written in {key}."]
    if cases := [name.partition("[")[2][:-1] for name in test.claims if "[" in name]:
        points.append(f"It is decided separately for: {', '.join(cases)}.")
    for marker, _, values in (marker.partition(": ") for marker in test.markers):
        if marker == "presumes":
            points.append(f"It is inconclusive unless these are supported: {values}.")
        elif marker in REMARKS:
            points.append(REMARKS[marker])
    yield _bullets(points)


def _bullets(points: Sequence[str]) -> str:
    return "\n".join(f"- {_text(point)}" for point in points)


def _table(header: tuple[str, str], rows: dict[str, str]) -> str:
    lines = [header, ("---", "---"), *rows.items()]
    return "\n".join("| {} | {} |".format(*(_text(x).replace("|", "\\|") for x in line)) for line in lines)


def _text(text: str) -> str:
    return MARKUP.sub(lambda found: f"\\{found[0]}", " ".join(text.split()))
