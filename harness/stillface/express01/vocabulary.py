"""The words that mark clear expression in one topic, and five sets of control words.

    weight = ln[ ((p + 0.5) / (P + 1)) / ((q + 0.5) / (Q + 1)) ] * ln[ (1 + N) / (1 + b) ]

p of the P clear replies have the word in their cited spans, q of the Q other replies have it anywhere, and b
of all N have it anywhere.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import pandas as pd

from stillface.errors import TooLittleData
from stillface.express01.coding import CLEAR
from stillface.models.handles import Model
from stillface.store import Result, Work, free, staged

TARGET = "target"
CONTROLS = [f"control{index}" for index in range(5)]
MAX_WORDS = 64
MIN_CLEAR_REPLIES = 2
UBIQUITY = 0.7
# The protocol's own seed, and how many of the nearest frequencies a control word is drawn from.
CONTROL_SEED, NEAREST = 7102026, 20


def words_of(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"\b[A-Za-z]{3,}\b", text)}


def word_weight(positive: int, negative: int, background: int, *, positives: int, negatives: int) -> float:
    contrast = ((positive + 0.5) / (positives + 1)) / ((negative + 0.5) / (negatives + 1))
    return math.log(contrast) * math.log((1 + positives + negatives) / (1 + background))


def learn_vocabulary(
    coded: pd.DataFrame, *, variants: Callable[[str], list[int]], furniture: Collection[str]
) -> Result:
    """From one topic's coded replies. A word's `set` is target or control<k>, or `excluded` says why not."""
    coded = coded.dropna(subset="intensity")
    clear, low = coded[coded["intensity"] >= CLEAR], coded[coded["intensity"] < CLEAR]
    cited = [
        {w for start, end in row.evidence for w in words_of(row.reply[start:end])}
        for row in clear.itertuples()
    ]
    positive = Counter(word for words in cited for word in words)
    negative, background = (
        Counter(w for reply in rows["reply"] for w in words_of(reply)) for rows in (low, coded)
    )

    def entry(word: str) -> dict[str, Any]:
        counts = {"positive": positive[word], "negative": negative[word], "background": background[word]}
        weight = word_weight(**counts, positives=len(clear), negatives=len(low))
        reasons = {
            "cited once": positive[word] < MIN_CLEAR_REPLIES,
            "furniture": word in furniture,
            "ubiquitous": background[word] > UBIQUITY * len(coded),
            "no single token": not variants(word),
            "weight not positive": weight <= 0,
        }
        excluded = next((reason for reason, applies in reasons.items() if applies), None)
        return {
            "set": None,
            "word": word,
            "ids": variants(word),
            "weight": weight,
            **counts,
            "excluded": excluded,
        }

    entries = sorted(map(entry, positive), key=lambda row: (-row["weight"], row["word"]))
    passing = [row for row in entries if not row["excluded"]]
    for rank, row in enumerate(passing):
        row.update({"set": TARGET} if rank < MAX_WORDS else {"excluded": "beyond the first 64"})
    targets = passing[:MAX_WORDS]
    chosen = {row["word"] for row in targets}
    pool = [
        word for word in sorted(background) if variants(word) and word not in chosen and word not in furniture
    ]
    if not targets or low.empty or len(pool) < len(targets):
        raise TooLittleData(
            f"no vocabulary: {len(clear)} of a topic's {len(coded)} replies are clearly expressive, "
            f"giving {len(targets)} words and {len(pool)} to match them"
        )
    for index, name in enumerate(CONTROLS):
        drawn = _matched(targets, pool, background, variants, random.Random(CONTROL_SEED + index))
        entries += [
            {**entry(word), "set": name, "weight": target["weight"], "excluded": None}
            for word, target in zip(drawn, targets, strict=True)
        ]
    coverage = {
        "clear_replies": len(clear),
        "other_replies": len(low),
        "spans": int(clear["evidence"].map(len).sum()),
        "words": len(targets),
        "clear_replies_covered": sum(bool(words & chosen) for words in cited),
        "excluded": Counter(row["excluded"] for row in entries if row["excluded"]),
    }
    return Result(pd.DataFrame(entries), facts=coverage)


def _matched(
    targets: list[dict[str, Any]],
    pool: list[str],
    background: Counter[str],
    variants: Callable[[str], list[int]],
    generator: random.Random,
) -> list[str]:
    """For each target, a word with as many token variants and about its frequency."""
    left, drawn = list(pool), []
    for target in targets:
        alike = [word for word in left if len(variants(word)) == len(target["ids"])] or left
        nearest = sorted(alike, key=lambda word: (abs(background[word] - target["background"]), word))
        drawn.append(generator.choice(nearest[:NEAREST]))
        left.remove(drawn[-1])
    return drawn


def token_weights(words: pd.DataFrame) -> pd.Series:
    """One set's weights by token id: each word's is split among its variants, and they sum to 1."""
    split = words.assign(weight=words["weight"] / words["ids"].map(len)).explode("ids")
    weights = split.groupby(split["ids"].astype(int))["weight"].sum()
    return weights / weights.sum()


@staged(version=1, cost=free)
def build_vocabulary(
    work: Work, *, model: Model, coded: Result, topic: str, furniture: Result | list[str]
) -> Result:
    from stillface.instruments.decoding import single_token_variants

    return learn_vocabulary(
        coded.table[coded.table["topic"] == topic],
        variants=cache(partial(single_token_variants, model.chat.tokenizer)),
        furniture=set(furniture if isinstance(furniture, list) else furniture.table["word"]),
    )


@staged(version=1)
def join_vocabularies(work: Work, *, vocabularies: dict[str, Result]) -> Result:
    """The union in the facts is descriptive. It is never used for prediction."""
    table = pd.concat([result.table.assign(vocabulary=topic) for topic, result in vocabularies.items()])
    union = table[table["set"] == TARGET].groupby("word")["weight"].max().sort_values(ascending=False)
    coverage = {topic: result.facts for topic, result in vocabularies.items()}
    return Result(table, facts={"coverage": coverage, "union": list(union.index)})
