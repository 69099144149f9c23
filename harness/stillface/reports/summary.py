"""The lines that close a run in the terminal."""

from collections import Counter
from collections.abc import Iterator

from stillface.reports.ledger import MANIPULATION_FAILED, Ledger, is_miss
from stillface.statistics.verdicts import Verdict


def summary_lines(ledger: Ledger, *, complete: bool) -> Iterator[str]:
    claims = ledger.final_claims()
    # Said again here, since a claim's line may be printed before that of the claim which it presumes.
    if marked := [claim for claim in claims if MANIPULATION_FAILED in claim["notes"]]:
        missed = [c["id"] for c in claims if is_miss(c) and any(c["id"] in m["presumes"] for m in marked)]
        yield f"{MANIPULATION_FAILED} (not supported: {', '.join(missed)}); claims so marked: {len(marked)}"
    counts = Counter(claim["verdict"] for claim in claims)
    parts = [", ".join(f"{counts[name]} {name}" for name in Verdict if counts[name]) or "no verdicts"]
    if known := sum(is_miss(claim) and claim["known_miss"] for claim in claims):
        parts.append(f"known misses for this study: {known}")
    if not complete:
        parts.append("incomplete")
    if "judge" in ledger.about:
        parts.append(f"judge: {ledger.about['judge']['name']}")
    yield "; ".join(parts)
