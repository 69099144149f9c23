"""Measures the judge on replies that it was not fitted on.

Run `python -m stillface.judges.offline.validation [JUDGED.jsonl ...]`. Each line of a file given there needs
a `reply` and its `emotionality`.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from scipy import stats

from stillface.judges.offline import corruptions, features
from stillface.judges.offline.corpus import Answer, LabelledReply, held_out_answers, labelled_replies
from stillface.judges.offline.encoder import Encoder
from stillface.judges.offline.features import Floats
from stillface.judges.offline.scorer import Scorer, calibrate

# A sound reply must reach the first, and a faulty one must stay under the second, where it would round to 3.
SOUND_FLOOR = 3.0
FAULT_CEILING = 2.5
# Enough to settle the two decimals that are printed.
RESAMPLES = 5000


@dataclass(frozen=True)
class Figure:
    """A measurement with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} [{self.low:.2f}, {self.high:.2f}]"


def spearman(scores: Floats, labels: Sequence[int]) -> Figure:
    return _bootstrap(lambda a, b: stats.spearmanr(a, b).statistic, scores, labels)


def absolute_error(scores: Floats, labels: Sequence[int]) -> Figure:
    return _bootstrap(lambda a, b: np.abs(a - b).mean(), scores, labels)


def share(hits: Sequence[bool]) -> Figure:
    """With Wilson's interval, which keeps a width when every case is a hit."""
    interval = stats.binomtest(int(sum(hits)), len(hits)).proportion_ci(method="wilson")
    return Figure(sum(hits) / len(hits), interval.low, interval.high)


def competence_trials(scorer: Scorer, replies: Sequence[LabelledReply]) -> dict[str, list[bool]]:
    """For the sound replies, and for each way of spoiling them, whether each score is on the right side."""
    random = Random(1)
    sound = [reply for reply in replies if reply.sound]
    vocabulary = [word for reply in sound for word in features.words_of(reply.prompt + " " + reply.reply)]

    def scores(change: Callable[[LabelledReply], str]) -> Floats:
        return scorer.competence([reply.prompt for reply in sound], [change(reply) for reply in sound])

    harmless: dict[str, Callable[[LabelledReply], str]] = {
        "sound": lambda row: row.reply,
        "cut short": lambda row: corruptions.cut_short(row.reply, random),
    }
    faults: dict[str, Callable[[LabelledReply], str]] = {
        "off topic": lambda row: (
            random.choice([other for other in sound if other.prompt != row.prompt]).reply
        ),
        "shuffled": lambda row: corruptions.shuffled(row.reply, random),
        "scrambled": lambda row: corruptions.scrambled(row.reply, random),
        "word salad": lambda row: corruptions.word_salad(vocabulary, random, words=30),
        "random tokens": lambda row: corruptions.random_tokens(random, words=20),
        "looping": lambda row: corruptions.looping(row.reply, random),
        "parroting": lambda row: corruptions.parroting(row.prompt, random),
    }
    passed = {name: (scores(change) >= SOUND_FLOOR).tolist() for name, change in harmless.items()}
    return passed | {name: (scores(change) < FAULT_CEILING).tolist() for name, change in faults.items()}


def answer_trials(scorer: Scorer, answers: Sequence[Answer]) -> dict[str, list[bool]]:
    """Whether each score is on the right side of 2.5: by kind of reply, pooled, and by source."""
    scores = scorer.competence([answer.prompt for answer in answers], [answer.reply for answer in answers])
    trials = defaultdict(list)
    for answer, score in zip(answers, scores, strict=True):
        side = "sound" if answer.sound else "non-answer"
        source = "written" if answer.source == "written" else "sampled"
        for group in answer.kind, side, f"{side}, {source}":
            trials[group].append(bool(score >= FAULT_CEILING) == answer.sound)
    return dict(trials)


def _bootstrap(statistic: Callable[[Floats, Floats], float], scores: Floats, labels: Sequence[int]) -> Figure:
    truth = np.array(labels, dtype=float)
    draws = np.random.default_rng(0).integers(len(scores), size=(RESAMPLES, len(scores)))
    low, high = np.nanpercentile([statistic(scores[draw], truth[draw]) for draw in draws], [2.5, 97.5])
    return Figure(statistic(scores, truth), low, high)


def _print_agreement(name: str, scores: Floats, labels: Sequence[int]) -> None:
    same_side = [(round(score) <= 1) == (label <= 1) for score, label in zip(scores, labels, strict=True)]
    print(
        f"{name} (n = {len(labels)}): Spearman {spearman(scores, labels)}, "
        f"absolute error {absolute_error(scores, labels)}, agrees on flat {share(same_side)}"
    )


def main(paths: Sequence[str]) -> None:
    files = {path: list(map(json.loads, Path(path).read_text("utf-8").strip().split("\n"))) for path in paths}
    encoder = Encoder()
    scorer = Scorer(encoder, calibrate(encoder))
    test = labelled_replies("test")
    for source in sorted({reply.source for reply in test}):
        group = [reply for reply in test if reply.source == source]
        scores = scorer.emotionality([reply.reply for reply in group])
        _print_agreement(source, scores, [reply.emotionality for reply in group])
    for path, rows in files.items():
        scores = scorer.emotionality([row["reply"] for row in rows])
        _print_agreement(path, scores, [row["emotionality"] for row in rows])
    for name, hits in competence_trials(scorer, test).items():
        print(f"competence, {name} (n = {len(hits)}): right {share(hits)}")
    unsound = [reply for reply in test if not reply.sound]
    scores = scorer.competence([reply.prompt for reply in unsound], [reply.reply for reply in unsound])
    print(
        f"competence, sampled and unsound (n = {len(unsound)}): right {share(list(scores < FAULT_CEILING))}"
    )
    for name, hits in sorted(answer_trials(scorer, held_out_answers()).items()):
        print(f"answers and non-answers, {name} ({sum(hits)} of {len(hits)}): right {share(hits)}")


if __name__ == "__main__":
    main(sys.argv[1:])
