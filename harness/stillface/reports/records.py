"""What can be read from a claim's record in a report."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from stillface.statistics.verdicts import Verdict

MISSES = (Verdict.REFUTED, Verdict.INCONCLUSIVE)
POSITIVE_CONTROL = "planted_emotion_is_found"


def is_miss(claim: Mapping[str, Any]) -> bool:
    return claim["verdict"] in MISSES


def is_failed_gate(claim: Mapping[str, Any]) -> bool:
    """A gate that had nothing to measure, as when no fine-tune could be made, has not failed."""
    return claim["kind"] == "gate" and is_miss(claim) and claim["rule"] is not None


def file_of(claim: Mapping[str, Any]) -> str:
    return (claim["source"] or "").rpartition(":")[0]


def frozen_inputs(report: Mapping[str, Any]) -> list[str]:
    """The stages that the run took from the suite's files."""
    return sorted({stage["name"] for stage in report.get("stages", ()) if "frozen" in stage["facts"]})


def count_verdicts(claims: Iterable[Mapping[str, Any]]) -> str:
    """Such as `3 supported, 1 not_run`. It is empty if there are none."""
    counts = Counter(claim["verdict"] for claim in claims)
    return ", ".join(f"{counts[name]} {name}" for name in Verdict if counts[name])


def first_part(claim: Mapping[str, Any]) -> Mapping[str, Any]:
    """The statistic that the nulls and the sham are given for. The headline may be a later part."""
    return (claim.get("parts") or [claim])[0]
