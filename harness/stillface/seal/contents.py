"""What would be sealed now."""

import ast
from collections.abc import Sequence

from stillface.lab import Lab
from stillface.seal.collecting import Collected
from stillface.seal.library import analysis_of
from stillface.seal.lock import Contents, SealedFile, SealedTest
from stillface.seal.settings import settings_of
from stillface.seal.source import Module, Source, body_of
from stillface.store.results import sha256

SHORT_HASH = 12
DESCRIPTION = "its description"


def current_contents(lab: Lab, source: Source, claims: Sequence[Collected], *, strict: bool) -> Contents:
    """If `strict`, a model or file that cannot be found is an error, and not just a difference."""
    tests: dict[str, SealedTest] = {}
    for claim in claims:
        if module := source.modules.get(claim.test.partition("::")[0]):
            tests.setdefault(claim.test, _test(module, claim)).claims[claim.id] = claim.kind
    return Contents(
        tests=tests,
        settings=settings_of(lab, strict=strict),
        stimuli=lab.stimulus_hashes,
        files={path: _file(module) for path, module in source.modules.items()},
        analysis=analysis_of(lab.study.included),
    )


def _test(module: Module, claim: Collected) -> SealedTest:
    line = int((claim.source or "").rpartition(":")[2])
    function = module.function(claim.test.rpartition("::")[2], near=line)
    return SealedTest(
        claims={},
        hypothesis=claim.hypothesis,
        rules=[module.quote(statement) for statement in body_of(function)] if function else [],
        markers=list(claim.markers),
        sha256=sha256(module.text_of(function)) if function else None,
    )


def _file(module: Module) -> SealedFile:
    texts = {name: module.text_of(*statements) for name, statements in module.definitions.items()}
    if description := ast.get_docstring(module.tree):
        texts[DESCRIPTION] = description.encode()
    definitions = {name: sha256(text)[:SHORT_HASH] for name, text in texts.items()}
    return SealedFile(sha256=sha256(module.source), definitions=definitions)
