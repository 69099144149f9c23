"""A report's `prereg` block."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stillface.lab import Lab
from stillface.seal.collecting import Collected
from stillface.seal.contents import current_contents
from stillface.seal.differences import compare
from stillface.seal.files import suite_files
from stillface.seal.lock import Seal, read_lock
from stillface.seal.source import Source


def preregistration(lab: Lab, root: Path, claims: Sequence[Collected]) -> dict[str, Any]:
    """How the suite at `root` and the lab's study stand to their seal. It runs no test and loads no model.

    `claims` are all of the suite's, whether or not they are selected.

    Put it in a ledger's `about`. The ledger holds `sealed_claims` against the claims that the run reaches,
    completes `claims` and `missing` from that, and leaves it out of the report.
    """
    if not (seals := read_lock(root).get(lab.study.name)):
        return {"status": "unsealed"}
    first, last = seals[0], seals[-1]
    source = Source(suite_files(root))
    differences = compare(last.contents, current_contents(lab, source, claims, strict=False), source)
    left_out = {claim.id for claim in claims if claim.experiment in lab.study.left_out}
    sealed = {
        name: {"kind": kind, "file": key.partition("::")[0] if test.sha256 else None}
        for key, test in last.contents.tests.items()
        for name, kind in test.claims.items()
    }
    return {
        "status": "deviated" if differences.sentences else status_of(seals),
        "digest": last.digest,
        "sealed_at": first.at,
        "commit": last.commit,
        "after_data": first.after_data,
        "differences": differences.sentences,
        "amendments": [
            seal.model_dump(include={"reason", "at", "digest", "after_data", "differences", "claims"})
            for seal in seals[1:]
        ],
        "claims": differences.claims,
        "missing": [
            name for name, claim in sealed.items() if claim["kind"] != "exploratory" and name not in left_out
        ],
        "sealed_claims": sealed,
    }


def status_of(seals: Sequence[Seal]) -> str:
    """Of a run that matches the last seal. No amendment undoes a first seal that came after the data."""
    if seals[0].after_data:
        return "sealed_after_data"
    return "amended" if seals[1:] else "sealed"
