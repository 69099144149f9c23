"""A claim's record as one line of text."""

from stillface.statistics.records import ClaimRecord, Measurement

ID_WIDTH = 42


def number(value: float | str | None, *, signed: bool = False) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return format(value, "+.3g" if signed else ".3g")


def measured(seed: Measurement, *, signed: bool) -> str:
    text = number(seed.estimate, signed=signed)
    if seed.interval and seed.estimate is not None:
        text += " [{}, {}]".format(*(number(end, signed=signed) for end in seed.interval))
    return text


def deciding_seed(claim: ClaimRecord) -> Measurement:
    """The seed that kept the claim from being supported, if one did."""
    misses = [seed for seed in claim.seeds if seed.is_miss]
    # An undecided seed explains an inconclusive claim better than a refuted one does.
    misses.sort(key=lambda seed: seed.verdict != claim.verdict)
    return misses[0] if misses else claim


def verdict_line(claim: ClaimRecord, *, aligned: bool = True) -> str:
    columns, signed = [f"{claim.id:<{ID_WIDTH}}", f"{claim.verdict.upper():<12}"], claim.is_about_a_sign
    if claim.rule:
        columns += [f"{measured(deciding_seed(claim), signed=signed):<30}", f"rule {claim.rule:<9}"]
        if claim.published is not None:
            columns.append(f"published {number(claim.published, signed=signed)}")
    remarks = [claim.reason, *claim.notes, "known miss" if claim.known_miss and claim.is_miss else None]
    if any(remarks):
        columns.append(f"({'; '.join(filter(None, remarks))})")
    return " ".join(columns if aligned else map(str.rstrip, columns)).rstrip()
