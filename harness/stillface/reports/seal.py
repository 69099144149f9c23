"""A run held against its seal: which claims were added or changed, and which were never reached."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stillface.statistics.records import ClaimRecord

# How many ids or differences a line of the summary names. The report has them all.
NAMED = 3


def seal_notes(claim: ClaimRecord, prereg: Mapping[str, Any]) -> Iterator[str]:
    """An amendment makes a change lawful, and does not hide it."""
    for number, amendment in enumerate(prereg.get("amendments", []), 1):
        if fate := amendment.get("claims", {}).get(claim.id):
            yield f"{fate} by amendment {number}" + (", after data" if amendment["after_data"] else "")
    if fate := _fate(claim, prereg):
        yield f"{fate} after the seal"


def _fate(claim: ClaimRecord, prereg: Mapping[str, Any]) -> str | None:
    """`added` or `changed`, if the claim that ran is not the one that was sealed."""
    if fate := prereg.get("claims", {}).get(claim.id):
        # It ran, so one that seems removed now lives somewhere else.
        return "changed" if fate == "removed" else fate
    # A gate that only its fixture reached has no source, and the fixture's hash covers it.
    if "sealed_claims" not in prereg or not claim.source:
        return None
    if not (sealed := prereg["sealed_claims"].get(claim.id)):
        return "added"
    # A test that is made by code has its source in the code that makes it.
    moved = sealed["file"] not in (None, claim.file)
    return "changed" if moved or sealed["kind"] != claim.kind else None


def settled(prereg: Mapping[str, Any], claims: Sequence[ClaimRecord]) -> dict[str, Any]:
    """The report's block, once the run's claims are known."""
    if "sealed_claims" not in prereg:
        return dict(prereg)
    fates = {claim.id: fate for claim in claims if (fate := _fate(claim, prereg))}
    # What the suite's files did not show, such as a test that was run from outside `experiments/`.
    foreign = [
        f"The claim {claim.id} ({claim.file}) ran, and is not one that was sealed."
        for claim in claims
        if claim.id in fates
        and claim.id not in prereg["claims"]
        and (claim.kind != "exploratory" or fates[claim.id] == "changed")
    ]
    reached = {claim.id for claim in claims}
    return {
        **{name: value for name, value in prereg.items() if name != "sealed_claims"},
        "status": "deviated" if foreign else prereg["status"],
        "differences": [*prereg["differences"], *foreign],
        "claims": prereg["claims"] | fates,
        "missing": [name for name in prereg["missing"] if name not in reached],
    }


def seal_lines(report: Mapping[str, Any]) -> Iterator[str]:
    prereg = report["prereg"]
    remarks = [f"digest {prereg['digest'][:12]}"] if "digest" in prereg else []
    if prereg.get("after_data") and prereg["status"] == "deviated":
        remarks.append("sealed after data")
    if amendments := prereg.get("amendments"):
        late = sum(amendment["after_data"] for amendment in amendments)
        remarks.append(f"amendments: {len(amendments)}, of which after data: {late}")
    line = f"preregistration: {prereg['status']}" + (f" ({'; '.join(remarks)})" if remarks else "")
    differences = prereg.get("differences", [])
    yield line + (f"; differences: {len(differences)}" if differences else "")
    yield from (f"  {sentence}" for sentence in differences[:NAMED])
    if differences[NAMED:]:
        yield f"  and {len(differences) - NAMED} more, in the report"
    left_out = {"claims deselected": report.get("deselected", [])}
    if "missing" in prereg:
        left_out["sealed claims that did not run"] = prereg["missing"]
    else:
        left_out["claims not reached"] = report.get("unreached", [])
    if parts := [f"{what}: {len(names)} ({_some(names)})" for what, names in left_out.items() if names]:
        yield f"partial run; {'; '.join(parts)}"


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:NAMED], *(["..."] if names[NAMED:] else [])])
