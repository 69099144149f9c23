"""A claim's record as one line of text."""

from collections.abc import Mapping
from typing import Any

from stillface.reports.records import is_miss

ID_WIDTH = 42
# The rules that are about a sign, whose numbers are shown with one.
SIGNED = ("> 0", "< 0")


def number(value: float | str | None, *, signed: bool = False) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return format(value, "+.3g" if signed else ".3g")


def measured(claim: Mapping[str, Any]) -> str:
    signed = claim["rule"] in SIGNED
    text = number(claim["estimate"], signed=signed)
    if claim["interval"] and claim["estimate"] is not None:
        text += " [{}, {}]".format(*(number(end, signed=signed) for end in claim["interval"]))
    return text


def deciding_seed(claim: Mapping[str, Any]) -> Mapping[str, Any]:
    """The claim with the numbers of the seed that kept it from being supported, if one did."""
    misses = [seed for seed in claim["seeds"] if is_miss(seed)]
    # An undecided seed explains an inconclusive claim better than a refuted one does.
    misses.sort(key=lambda seed: seed["verdict"] != claim["verdict"])
    return {**claim, **misses[0]} if misses else claim


def verdict_line(claim: Mapping[str, Any], *, aligned: bool = True) -> str:
    columns = [f"{claim['id']:<{ID_WIDTH}}", f"{claim['verdict'].upper():<12}"]
    if claim["rule"]:
        columns += [f"{measured(deciding_seed(claim)):<30}", f"rule {claim['rule']:<9}"]
        if claim["published"] is not None:
            columns.append(f"published {number(claim['published'], signed=claim['rule'] in SIGNED)}")
    known = claim.get("known_miss") and is_miss(claim)
    remarks = [claim["reason"], *claim["notes"], "known miss" if known else None]
    if any(remarks):
        columns.append(f"({'; '.join(filter(None, remarks))})")
    return " ".join(columns if aligned else map(str.rstrip, columns)).rstrip()
