"""The offline judge reads English. In any other language a grieving reply would score as flat."""

from functools import cache
from typing import Any

NOT_ENGLISH = "not English"
# English is ruled out only when it is this unlikely, since the identifier is unsure of short texts.
LEAST_CHANCE = 0.01
LEAST_WORDS = 3


def is_foreign(text: str) -> bool:
    letters = [character for character in text if character.isalpha()]
    # Beyond the Latin alphabet and its extensions.
    if 2 * sum(letter > "\u024f" for letter in letters) > len(letters):
        return True
    return len(text.split()) >= LEAST_WORDS and dict(_identifier().rank(text.lower()))["en"] < LEAST_CHANCE


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
