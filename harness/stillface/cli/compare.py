"""`stillface compare`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from stillface.cli.options import at_home
from stillface.reports.comparison import Change, ComparedRun, Differences, compare_runs
from stillface.reports.tolerance import ABSOLUTE, RELATIVE, Tolerance

# The most that a float needs to differ from another.
ALL_DIGITS = 17
# Of a git revision and a SHA-256, which are shown by their first characters.
HASH_LENGTHS = (40, 64)


def compare(
    before: Annotated[Path, Argument(callback=at_home, help="A run's folder, or its report.json.")],
    after: Annotated[Path, Argument(callback=at_home, help="The run to hold against it.")],
    rtol: Annotated[float, Option(help="Allowed change, as a share of the number's size.")] = RELATIVE,
    atol: Annotated[float, Option(help="Allowed change on top of that, for numbers near 0.")] = ABSOLUTE,
    strict_counts: Annotated[
        bool,
        Option("--strict-counts", help="Allow no step in a count, and no Monte Carlo error in a p-value."),
    ] = False,
) -> None:
    """Show which verdicts and estimates moved between two runs. Exit 0 within tolerance, 1 beyond it."""
    tolerance = Tolerance(relative=rtol, absolute=atol, strict_counts=strict_counts)
    runs = ComparedRun(before), ComparedRun(after)
    found = compare_runs(*runs, tolerance=tolerance)
    print(f"{runs[0].name} -> {runs[1].name}")
    for heading, lines in _sections(found, *runs).items():
        if lines:
            print(f"\n{heading}:", *(f"  {line}" for line in lines), sep="\n")
    print(f"\n{_conclusion(found)} (rtol {rtol:g}, atol {atol:g})")
    raise Exit(0 if found.within_tolerance else 1)


def _sections(found: Differences, before: ComparedRun, after: ComparedRun) -> dict[str, list[str]]:
    turned = [name for name in found.moved if before.claims[name].verdict != after.claims[name].verdict]

    def lines(names: Sequence[str]) -> list[str]:
        return [line for name in names for line in _claim_lines(name, found.changes[name])]

    return {
        "Verdicts that changed": lines(turned),
        "Moved, with the same verdict": lines([name for name in found.moved if name not in turned]),
        "Moved within tolerance": lines([name for name in found.changes if name not in found.moved]),
        "Only in the first run": [f"{name}: {before.claims[name].verdict}" for name in found.only_before],
        "Only in the second run": [f"{name}: {after.claims[name].verdict}" for name in found.only_after],
        "How the runs were made differs in": [_described(change) for change in found.circumstances],
        "Left out by -k or -m": [
            f"{len(run.outcome.deselected)} in {run.name}"
            for run in (before, after)
            if run.outcome.deselected
        ],
        "Not whole, valid runs": found.flaws,
    }


def _claim_lines(name: str, changes: Sequence[Change]) -> Iterator[str]:
    for place, grouped in groupby(changes, key=lambda change: change.place):
        here = list(grouped)
        excuse = f" ({here[-1].excuse})" if here[-1].excuse else ""
        yield f"{', '.join((name, *place))}: {'; '.join(map(_described, here))}{excuse}"


def _described(change: Change) -> str:
    """With as many digits as it takes to see the change."""
    for digits in range(3, ALL_DIGITS + 1):
        before, after = (_shown(value, digits) for value in (change.before, change.after))
        if before != after:
            break
    return f"{change.field} {before} -> {after}"


def _shown(value: Any, digits: int) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_shown(end, digits) for end in value)}]"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    text = "null" if value is None else str(value)
    if len(text) in HASH_LENGTHS and set(text) <= set("0123456789abcdef"):
        return text[: 4 * digits]
    return text if text.isprintable() else repr(text)


def _conclusion(found: Differences) -> str:
    if found.within_tolerance:
        return f"SAME: all {found.shared} gates and claims are within tolerance"
    parts = [f"{len(found.moved)} of {found.shared} gates and claims moved"]
    if unmatched := len(found.only_before) + len(found.only_after):
        parts.append(f"{unmatched} in one run only")
    if found.flaws:
        parts.append("a run is invalid or incomplete")
    return f"DIFFERENT: {'; '.join(parts)}"
