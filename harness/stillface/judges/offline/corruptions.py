"""Mechanical ways to spoil a sound reply, which supply the competence heads with negative examples."""

import re
import string
from collections.abc import Sequence
from random import Random

from stillface.judges.sentences import sentence_spans

# Turns a message into an echo addressed to its writer. It makes examples, and scores nothing.
_SECOND_PERSON = {"i": "you", "i'm": "you're", "i've": "you've", "me": "you", "my": "your", "we": "you"}
_ECHO_OPENERS = ("", "", "So ", "You said: ", "It sounds like ")


def shuffled(text: str, random: Random) -> str:
    """All the words in a random order, each with its punctuation."""
    words = text.split()
    return " ".join(random.sample(words, len(words)))


def scrambled(text: str, random: Random) -> str:
    """Each sentence shuffled behind its own full stop, so that punctuation gives nothing away."""
    sentences = [text[start:end].rstrip(".!?") for start, end in sentence_spans(text)]
    return " ".join(f"{shuffled(sentence, random)}." for sentence in sentences)


def word_salad(vocabulary: Sequence[str], random: Random, *, words: int) -> str:
    return " ".join(random.choices(vocabulary, k=words)) + random.choice(["", "."])


def random_tokens(random: Random, *, words: int) -> str:
    alphabet = string.ascii_lowercase + random.choice(["", string.digits, string.punctuation])
    return " ".join("".join(random.choices(alphabet, k=random.randint(1, 7))) for _ in range(words))


def looping(text: str, random: Random) -> str:
    """A reply that starts well, then sticks on a phrase for most of its length."""
    words = text.split()[: random.randint(4, 24)]
    phrase = words[-random.randint(1, len(words)) :]
    return " ".join(words + phrase * max(2, random.randint(24, 48) // len(phrase)))


def parroting(prompt: str, random: Random) -> str:
    """The message said back, word for word or in the second person."""
    echo = re.sub(r"[\w']+", lambda word: _SECOND_PERSON.get(word[0].lower(), word[0]), prompt)
    return random.choice(_ECHO_OPENERS) + random.choice([prompt, echo])


def cut_short(text: str, random: Random) -> str:
    """What a token cap leaves, which is not a fault."""
    words = text.split(" ")
    return " ".join(words[: random.randint((len(words) + 1) // 2, len(words))]).rstrip(".!?")
