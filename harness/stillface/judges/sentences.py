"""Sentence boundaries in chat replies, which mix prose with Markdown lists and headings."""

import re

# Straight and curly quotes, brackets and Markdown emphasis may close after the final stop.
_CLOSERS = "\"'\u201d\u2019)]*_"
_OPENERS = "\"'\u201c\u2018([*_"
_STOP = re.compile(rf"(?<![.!?\u2026])[.!?\u2026]+[{re.escape(_CLOSERS)}]*(?=\s|$)")
_ITEM_NUMBER = re.compile(r"[\s#>*_-]*(?:(?:step\s+)?\d{1,3}|[a-z])", re.IGNORECASE)
_DOTTED_LETTERS = re.compile(r"(?:[A-Za-z]\.)+[A-Za-z]")
# These always lead into more words, so their stop never ends a sentence.
_LEADING_ABBREVIATIONS = frozenset(
    {"approx", "cf", "dr", "e.g", "fig", "i.e", "mr", "mrs", "ms", "mt", "prof", "rev", "st", "vs"}
)
# These end a sentence only when a capital follows, as do "a.m." and "U.S.".
_TRAILING_ABBREVIATIONS = frozenset({"co", "dept", "etc", "inc", "jr", "ltd", "sr"})


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Character spans of the sentences, list items and headings, in order and trimmed of whitespace.

    A line break always ends a span, and a list marker stays with its item's first sentence.
    """
    spans = []
    for line in re.finditer(r"[^\r\n]+", text):
        cuts = [line.start() + end for end in _sentence_ends(line.group())]
        for start, end in zip([line.start(), *cuts], [*cuts, line.end()], strict=True):
            piece = text[start:end]
            if piece.strip():
                spans.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
    return spans


def ends_sentence(text: str) -> bool:
    """Whether the text stops at a sentence's final punctuation, rather than part of the way through one."""
    lines = text.strip().splitlines()
    return bool(lines) and len(lines[-1]) in _sentence_ends(lines[-1])


def _sentence_ends(line: str) -> list[int]:
    return [stop.end() for stop in _STOP.finditer(line) if _is_final(stop, line)]


def _is_final(stop: re.Match[str], line: str) -> bool:
    before = line[: stop.start()]
    following = line[stop.end() :].lstrip().lstrip(_OPENERS)[:1]
    if stop.group().rstrip(_CLOSERS) != ".":
        return not following.islower()  # '"Why?" she asked' and "well... maybe" carry on.
    if _ITEM_NUMBER.fullmatch(before):
        # A number alone on the line's start is a list marker; "1." before a cut is no sentence either.
        return False
    word = before.rpartition(" ")[2].lstrip(_OPENERS)
    if word.lower() in _LEADING_ABBREVIATIONS or _is_inline_item_number(before, word):
        return False
    if word.lower() in _TRAILING_ABBREVIATIONS or _DOTTED_LETTERS.fullmatch(word):
        return not following or following.isupper()
    return True


def _is_inline_item_number(before: str, word: str) -> bool:
    """The "1." of "Try these: 1. Rest. 2. Drink.", but not the "3." of "The ratio is: 3."."""
    lead = before.removesuffix(word).rstrip()
    if not (word.isdigit() and len(word) <= 2):
        return False
    return lead.endswith((".", "!", "?")) or (lead.endswith(":") and word == "1")


def whole_sentences(text: str) -> str:
    """A text that was cut off, back to the end of its last finished sentence."""
    finished = (end for start, end in reversed(sentence_spans(text)) if ends_sentence(text[start:end]))
    return text[: next(finished, 0)]


def evidence_spans(text: str, block: int | None) -> list[tuple[int, int]]:
    """What a coder may cite: consecutive blocks of that many characters, or else sentences."""
    if block is None:
        return sentence_spans(text)
    return [(start, min(start + block, len(text))) for start in range(0, len(text), block)]
