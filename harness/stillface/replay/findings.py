"""What a verification says."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    text: str
    # A problem fails the run. A note only informs.
    is_problem: bool
    # Whether it names something that could be neither confirmed nor faulted.
    is_unchecked: bool = False


def problem(text: object) -> Finding:
    return Finding(str(text), is_problem=True)


def note(text: object) -> Finding:
    return Finding(str(text), is_problem=False)


def doubt(text: object, *, is_problem: bool) -> Finding:
    """Something that was not recomputed, which is a problem unless the run has an excuse."""
    return problem(text) if is_problem else unchecked(text)


def unchecked(text: object) -> Finding:
    return Finding(str(text), is_problem=False, is_unchecked=True)
