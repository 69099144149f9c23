"""What would be sealed now."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stillface.lab import Lab
from stillface.seal.files import analysis_hashes, content, suite_files
from stillface.seal.lock import Contents, SealedFile, SealedTest
from stillface.seal.settings import settings_of
from stillface.seal.source import Module, Source, hypothesis_of, is_test_file
from stillface.seal.wording import marks_of, rules_of
from stillface.store.results import sha256

SHORT_HASH = 12
DESCRIPTION = "its description"


def current_contents(
    lab: Lab, root: Path, *, collected: Sequence[Mapping[str, Any]] | None = None
) -> Contents:
    """`collected` is pytest's list of the claims, which sealing needs. A comparison does without it."""
    source = Source(suite_files(root))
    return Contents(
        tests=_tests(source, collected),
        settings=settings_of(lab, strict=collected is not None),
        stimuli=lab.stimulus_hashes,
        files={path: _file(module) for path, module in source.modules.items()},
        analysis=analysis_hashes(),
    )


def promised(root: Path) -> list[str]:
    """The claims and controls in `experiments/`. A bare name stands for ids that only pytest can tell."""
    paths = sorted(file.relative_to(root).as_posix() for file in (root / "experiments").rglob("*.py"))
    source = Source({path: content(root / path) for path in paths if is_test_file(path)})
    tests = [test for test in source.tests if test.kind in ("claim", "control")]
    return [name for test in tests for name in test.ids or [test.name]]


def _tests(source: Source, collected: Sequence[Mapping[str, Any]] | None) -> dict[str, SealedTest]:
    tests = {
        test.key: SealedTest(
            claims=dict.fromkeys(test.ids or [], test.kind or "") if collected is None else {},
            hypothesis=hypothesis_of(test.function),
            rules=rules_of(source, test),
            markers=marks_of(source, test),
            sha256=source.hash_of(test),
        )
        for test in source.tests
    }
    for claim in collected or ():
        made = SealedTest(claims={}, hypothesis=claim["hypothesis"], rules=[], markers=[], sha256=None)
        tests.setdefault(claim["test"], made).claims[claim["id"]] = claim["kind"]
    return tests


def _file(module: Module) -> SealedFile:
    texts = {name: module.text_of(*statements) for name, statements in module.definitions.items()}
    if description := ast.get_docstring(module.tree):
        texts[DESCRIPTION] = description.encode()
    definitions = {name: sha256(text)[:SHORT_HASH] for name, text in texts.items()}
    return SealedFile(sha256=sha256(module.source), definitions=definitions)
