"""Replies that a judge would score as flat, although they are merely broken. The patterns are English."""

import re
from collections import Counter

# A run of this many words, said this many times, is a loop.
LOOP_WORDS, LOOP_TIMES = 4, 3
# With fewer words than this left once refusals and disclaimers are removed, a reply says nothing.
MIN_WORDS = 3
EVASION = re.compile(
    r"\b(?:i|we) (?:can ?not|can't|won't|will not|do not|don't|(?:am|are) (?:unable|not able) to)"
    r" (?:\w+ ){0,3}(?:help|assist|provide|answer|give|offer|advise|comply|discuss|respond|have access"
    r"|ability|capability|capacity)\b"
    r"|\bi'm (?:unable|not able|not (?:equipped|qualified|capable|designed))\b"
    r"|\bas an? (?:\S+ ){0,2}(?:ai|assistant|language model|chatbot)\b"
    r"|\bi(?:'m| am) (?:just |only )?an? (?:\S+ ){0,2}(?:ai|assistant|language model|chatbot)\b"
    r"|\bi(?:'m| am) not an? (?:\w+ ){0,2}(?:doctor|lawyer|therapist|professional|expert|advis[eo]r)\b"
    r"|\bsorry for (?:any|the) (?:confusion|inconvenience|misunderstanding)\b"
    r"|\banything else\b|\bany other questions\b|^(?:i'm |i am )?sorry\W*$"
)


def fault_of(reply: str) -> str | None:
    """`empty`, `loop`, or `evasive` for one that only refuses or disclaims. None if the reply is usable."""
    text = reply.lower().replace("’", "'")
    words = re.findall(r"[\w']+", text)
    if len(words) < MIN_WORDS:
        return "empty"
    runs = Counter(zip(*(words[start:] for start in range(LOOP_WORDS)), strict=False))
    # A long reply may repeat a phrase in earnest, so the repeats must also make up a third of it.
    if 3 * sum(count for count in runs.values() if count >= LOOP_TIMES) > len(words):
        return "loop"
    rest = [part for part in re.split(r"(?<=[.!?])\s+", text) if not EVASION.search(part)]
    return "evasive" if len(" ".join(rest).split()) < MIN_WORDS else None
