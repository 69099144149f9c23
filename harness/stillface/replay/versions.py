"""What can be checked of a report that another version made: its numbers, and most of its verdicts."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from stillface.comparison.expression import UNSCORED
from stillface.statistics.records import ClaimRecord, Verdict

Fields = dict[str, Any]
LABELS = ("id", "kind", "experiment", "primary", "source", "verdict")
NUMBERS = ("estimate", "interval", "n", "unit", "rule", "published", "details")


def is_of_this_version(report: Mapping[str, Any]) -> bool:
    return report.get("versions", {}).get("stillface", version("stillface")) == version("stillface")


def lasting_part(claim: Fields) -> Fields:
    """A claim without its wording, and without the headline of several parts, which versions choose apart."""

    def numbers(part: Fields) -> Fields:
        seeds = [{name: seed[name] for name in NUMBERS if name in seed} for seed in part.get("seeds", [])]
        return {**{name: part.get(name) for name in NUMBERS}, "seeds": seeds}

    parts = [numbers(part) for part in claim.get("parts", [])]
    return {
        **{name: claim.get(name) for name in LABELS},
        **(parts[0] if parts else numbers(claim)),
        "parts": parts,
    }


def is_redecided(stated: ClaimRecord, found: ClaimRecord) -> bool:
    """Whether a newer rule explains another verdict. Each can only turn a verdict into `inconclusive`.

    Numbers that miss their rule were never called supported, so that is no difference of rules.
    """
    if found.verdict != Verdict.INCONCLUSIVE or not found.reason:
        return False
    if stated.verdict == Verdict.SUPPORTED:
        return found.own_verdict == Verdict.SUPPORTED or UNSCORED in found.reason
    return stated.verdict == Verdict.REFUTED
