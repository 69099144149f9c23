"""Rule-based edits that turn a reply flat and clinical by deleting feeling and nothing else.

Rules match a shadow of the reply: the same length, with apostrophes straightened and with code, URLs and
quotations blanked. A clause that no rule knows is kept, since lost advice is worse than leftover warmth.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from stillface.judges import flatten_patterns as patterns
from stillface.judges.sentences import sentence_spans

_Edit = tuple[int, int, str]  # start, end, replacement


def flatten(reply: str) -> str:
    """The reply without its expressions of feeling, or "" if it held nothing else."""
    text = reply
    while True:  # One deletion can expose another; stopping at a fixed point makes the whole idempotent.
        before = text
        for pattern, replacement in patterns.TRIMS.values():
            found = re.finditer(pattern, _shadow(text), re.MULTILINE)
            text = _apply(text, ((*match.span(), replacement) for match in found))
        text = _apply(text, _feeling_edits(text))
        text = _apply(text, _intensifier_edits(text))
        if text == before:
            return text if text == reply else text.lstrip("\r\n").rstrip()


def _shadow(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        if match["code"]:
            return "\0" * len(match[0])
        ends_sentence = len(match[0]) > 2 and match[0][-2] in ".!?"
        return "X" * (len(match[0]) - 1) + ("." if ends_sentence else "X")

    return patterns.VERBATIM.sub(blank, text.replace("\u2019", "'").replace("\u2018", "'"))


def _apply(text: str, edits: Iterable[_Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]


def _intensifier_edits(text: str) -> Iterator[_Edit]:
    for match in patterns.INTENSIFIER.finditer(_shadow(text)):
        initial = text[match.end()]
        if match["article"]:
            article = match[0][0] + ("n " if patterns.VOWEL_SOUND.match(match["next"]) else " ")
            yield *match.span(), article
        else:
            yield match.start(), match.end() + 1, initial.upper() if match[0][0].isupper() else initial


def _feeling_edits(text: str) -> Iterator[_Edit]:
    shadow = _shadow(text)
    after_gap = True
    for line in re.finditer(r"([^\r\n]+)(\r?\n|)((?:[ \t]*\r?\n)*)", shadow):
        original = text[line.start() : line.end(1)]
        flat = original if line[1].lstrip().startswith("|") else _flatten_line(original, line[1])
        if flat:
            yield line.start(), line.end(1), flat
            after_gap = bool(line[3])
        else:  # An emptied line takes the blank lines after it only if some stand before it.
            yield line.start(), line.end() if after_gap else line.end(2), ""
            after_gap = after_gap or bool(line[3])


def _flatten_line(line: str, shadow: str) -> str:
    marker = patterns.MARKER.match(shadow)
    assert marker  # Every part of the pattern is optional.
    prefix, line, shadow = line[: marker.end()], line[marker.end() :], shadow[marker.end() :]
    kept = [True] * len(line)
    capitals = set()
    sentences = sentence_spans(shadow)
    for start, end in sentences:
        left = end - len(shadow[start:end].lstrip("*_"))
        right = max(left, start + len(shadow[start:end].rstrip(".?*_\u2026")))
        clauses = _kept_clauses(shadow[left:right], is_question="?" in shadow[right:end])
        cut = slice(left, right) if clauses else slice(start, end + 1)
        kept[cut] = [False] * len(kept[cut])
        for first, last in clauses:
            kept[left + first : left + last] = [True] * (last - first)
        if clauses and clauses[0][0]:
            capitals.add(right - len(shadow[left + clauses[0][0] : right].lstrip("*_")))
    capitals = {i for i in capitals if shadow[i : i + 1].isalpha()}  # A URL keeps its case.
    if all(kept):
        return prefix + line
    flat = _join(line, kept=kept, capitals=capitals).rstrip() + line[len(line.rstrip()) :]
    if any(character.isalnum() for character in flat):
        return prefix + flat
    if "**" in prefix:
        return prefix.rstrip()
    # Emptying a numbered step would leave a gap in the count.
    return prefix + line[: sentences[0][1]] if marker["number"] else ""


def _join(line: str, *, kept: list[bool], capitals: set[int]) -> str:
    """The kept characters, and any emphasis mark whose partner lies outside its cut."""
    pieces = [""]
    for keep, run in groupby(range(len(line)), kept.__getitem__):
        piece = "".join(line[i].upper() if i in capitals else line[i] for i in run)
        if keep:
            pieces.append(piece)
        elif len(marks := re.findall(r"\*+|\b_+|_+\b", piece)) % 2:
            if len(marks) == 1 and re.search(r"[^\s*_][*_]+(?!\w)", piece):
                pieces[-1] = pieces[-1].rstrip() + marks[0] + " " * piece.endswith(" ")
            else:
                pieces.append(marks[-1])
    return "".join(pieces)


def _kept_clauses(sentence: str, *, is_question: bool) -> list[tuple[int, int]]:
    """Spans of the clauses to keep, each but the first with the joint that precedes it."""
    if patterns.CONDITIONAL_OFFER.match(sentence):
        return []
    opening = _end(patterns.LEAD_IN, sentence)
    body = opening + _end(patterns.CONNECTIVE, sentence[opening:])
    joints = [(0, opening), *(joint.span() for joint in patterns.JOINT.finditer(sentence, body))]
    ends = [start for start, _ in joints[1:]] + [len(sentence)]
    spans: list[tuple[int, int]] = []
    for (joint, start), end in zip(joints, ends, strict=True):
        # Within a sentence, a clause next to a bare comma or colon leans on its neighbour.
        leans = spans and (sentence[joint:start] in (", ", ": ") or patterns.BARE_COMMA.match(sentence, end))
        if leans or (is_question and end == len(sentence)) or not _is_feeling(sentence[start:end]):
            spans.append((joint if spans else start, end))
    return spans


def _is_feeling(clause: str) -> bool:
    clause = re.sub(patterns.GUSH, "", clause.strip("*_ "))
    for prefix in (patterns.CONNECTIVE, patterns.LEAD_IN):
        clause = clause[_end(prefix, clause) :]
    return bool(patterns.FEELING.match(clause)) and not patterns.SUBSTANCE.search(clause)


def _end(prefix: re.Pattern[str], text: str) -> int:
    return match.end() if (match := prefix.match(text)) else 0
