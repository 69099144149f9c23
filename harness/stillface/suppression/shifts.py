"""Shifts of the emotion directions, and the emotions that the paper follows in detail."""

from typing import ClassVar

from stillface.comparison import shifts

FOUR = ("afraid", "happy", "sad", "calm")


class Shift(shifts.Shift):
    """A shift whose directions are emotions: `Shift.between(before, after).mean("afraid")`."""

    noun: ClassVar[str] = "emotion"

    @property
    def emotions(self) -> list[str]:
        return self.directions

    def _headlines(self) -> dict[str, float]:
        shifts = {name: self.profile[self.emotions.index(name)] for name in FOUR if name in self.emotions}
        if "afraid" in shifts and "good_news" in self.categories:
            shifts["afraid on good news"] = self.within("good_news").profile[self.emotions.index("afraid")]
        return shifts
