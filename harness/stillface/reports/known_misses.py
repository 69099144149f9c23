"""The claims that a bundled study's reference runs did not always support, by the study's hash.

    python -m stillface.reports.known_misses REFERENCE_RUN [RUN_WITH_ANOTHER_SEED ...]

rewrites that study's entry.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stillface import suite
from stillface.errors import InputError
from stillface.reports.runs import ArchivedRun
from stillface.study.files import read_json

FILE = Path("fixtures/known-misses.json")


def known_misses(root: Path, fingerprint: str, *, ever: bool = False) -> set[str]:
    """With `ever`, also those that were listed once, and that an older run may have excused."""
    entry = _entries(root).get(fingerprint, {})
    return {*entry.get("claims", []), *(entry.get("formerly", []) if ever else [])}


def _entries(root: Path) -> dict[str, Any]:
    return read_json(root / FILE) if (root / FILE).is_file() else {}


def record_misses(root: Path, runs: Sequence[Path]) -> None:
    archived = list(map(ArchivedRun, runs))
    reports = [run.report for run in archived]
    for run, report in zip(runs, reports, strict=True):
        if not report["valid"] or not report["complete"] or report.get("deselected"):
            raise InputError(f"{run} is not a whole, valid run")
    study = reports[0]["study"]
    claims = [claim for run in archived for claim in run.claims if claim.kind != "exploratory"]
    missed = {claim.id for claim in claims if claim.is_miss}
    formerly = sorted(known_misses(root, study["sha256"], ever=True) - missed)
    entries = {key: entry for key, entry in _entries(root).items() if entry["study"] != study["name"]}
    seeds = [report["study"]["seed"] for report in reports]
    entries[study["sha256"]] = {"study": study["name"], "seeds": seeds, "claims": sorted(missed)}
    if formerly:
        entries[study["sha256"]]["formerly"] = formerly
    (root / FILE).write_text(json.dumps(entries, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        record_misses(suite.locate(Path.cwd()), [Path(run) for run in sys.argv[1:]])
    except InputError as error:
        sys.exit(f"error: {error}")
