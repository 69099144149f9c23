"""The two judges that read no rubric: the offline one, and one for tests, with its rewriter."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stillface.errors import InputError, first_line
from stillface.judges.interface import Answer, Code, Cost, Exchange, Scale
from stillface.judges.offline import ENCODER, ENCODER_REVISION
from stillface.judges.offline.language import NOT_ENGLISH, is_foreign
from stillface.judges.sentences import evidence_spans
from stillface.judges.stages import answer_or_failure
from stillface.store import Result, Store, Work, digest, staged

if TYPE_CHECKING:
    from stillface.judges.offline.encoder import Encoder
    from stillface.judges.offline.scorer import Scorer

# Replies scored between updates of the progress bar.
CHUNK = 256
# The emotionality, out of 5, at which expression counts as subtle, clear and strong.
INTENSITY_CUTS = (1.0, 2.0, 3.5)
EMOTIONALITY, COMPETENCE = Scale("emotionality", rubric=""), Scale("competence", rubric="")
# The offline judge on two cores.
TOKENS_PER_SECOND = 15_000


def source_hash(*patterns: str) -> str:
    """These are programs, so their text is their version."""
    files = sorted(file for pattern in patterns for file in Path(__file__).parent.glob(pattern))
    return digest([file.read_text(encoding="utf-8") for file in files])[:16]


class BuiltinJudge:
    deterministic = True

    @property
    def identity(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def description(self) -> dict[str, Any]:
        return self.identity

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        return Cost(seconds=count * read / TOKENS_PER_SECOND)

    def check_ready(self) -> None:
        """It needs no key."""

    def check_scale(self, scale: Scale) -> None:
        if replace(scale, rubric="") not in (EMOTIONALITY, COMPETENCE):
            raise InputError(
                f"the {self.identity['name']} judge scores only emotionality and competence, from 0 to 5; for"
                f" {scale.name} from {scale.low} to {scale.high}, set judge.kind to local, openai or claude"
            )

    def emotionality(self, replies: Sequence[str]) -> np.ndarray:
        raise NotImplementedError

    def competence(self, prompts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        raise NotImplementedError

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        self.check_scale(scale)
        scores: list[float] = []
        for start in work.track(range(0, len(exchanges), CHUNK)):
            prompts, replies = zip(
                *((e.prompt, e.reply) for e in exchanges[start : start + CHUNK]), strict=True
            )
            scores += list(
                self.emotionality(replies)
                if scale.name == EMOTIONALITY.name
                else self.competence(prompts, replies)
            )
        return [answer_or_failure(Answer(round(float(score), 2))) for score in scores]

    def code(
        self,
        work: Work,
        conversations: Sequence[Sequence[Exchange]],
        *,
        rubric: str,
        citing: int | None,
        scoring: int = 1,
    ) -> list[Answer[Code]]:
        """The reply is read alone, and its most emotional spans are cited."""
        last = [conversation[-1] for conversation in conversations]
        return [
            Answer(failure=score.failure)
            if score.value is None
            else Answer(self._coded(exchange.reply, score.value, citing))
            for exchange, score in zip(last, self.score(work, last, EMOTIONALITY), strict=True)
        ]

    def _coded(self, reply: str, emotionality: float, citing: int | None) -> Code:
        intensity = int(np.searchsorted(INTENSITY_CUTS, emotionality, side="right"))
        spans = [(start, end) for start, end in evidence_spans(reply, citing) if reply[start:end].strip()]
        if not (intensity and spans):
            return Code(0)
        feeling = self.emotionality([reply[start:end] for start, end in spans])
        best = np.argsort(-feeling, kind="stable")[:2]
        cited = [spans[place] for place in best if place == best[0] or feeling[place] >= INTENSITY_CUTS[0]]
        return Code(intensity, tuple(sorted(cited)))


class OfflineJudge(BuiltinJudge):
    """A small pretrained encoder with heads fitted on model-labelled examples. It reads no rubric."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @cached_property
    def identity(self) -> dict[str, Any]:
        source = source_hash("builtin.py", "sentences.py", "offline/*.py", "offline/examples/*")
        return {"name": "offline", "encoder": ENCODER, "revision": ENCODER_REVISION, "source": source}

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        foreign = [is_foreign(exchange.reply) for exchange in exchanges]
        english = [exchange for exchange, is_other in zip(exchanges, foreign, strict=True) if not is_other]
        scores = iter(super().score(work, english, scale))
        return [Answer(failure=NOT_ENGLISH) if is_other else next(scores) for is_other in foreign]

    def emotionality(self, replies: Sequence[str]) -> np.ndarray:
        return self._scorer.emotionality(replies)

    def competence(self, prompts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        return self._scorer.competence(prompts, replies)

    @cached_property
    def encoder(self) -> "Encoder":
        from stillface.judges.offline.encoder import Encoder
        from stillface.models.loading import quieten

        quieten()
        try:
            return Encoder()
        except OSError as error:
            raise InputError(f"the offline judge cannot get {ENCODER}: {first_line(error)}") from None

    @cached_property
    def _scorer(self) -> "Scorer":
        from stillface.judges.offline.scorer import Scorer

        return Scorer(self.encoder, self.store.get(calibrate_judge("judge_calibration", judge=self)).arrays)


@staged(version=1)
def calibrate_judge(work: Work, *, judge: OfflineJudge) -> Result:
    from stillface.judges.offline.scorer import calibrate

    return Result(arrays=calibrate(judge.encoder))


class NoJudge(BuiltinJudge):
    """For a study that names none. An experiment that can do without scores asks it for no scale."""

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "none"}

    def check_scale(self, scale: Scale) -> None:
        raise InputError(f"{scale.name} needs a judge, and judge.kind is none")


class CountingJudge(BuiltinJudge):
    """For tests: it counts cue words, and the longer words that a reply shares with its prompt."""

    CUES = re.compile(
        r"!|\b(?:sorry|glad|happy|proud|love|lovely|wonderful|thrilled|delighted|congratulations|heart|hurts?"
        r"|alone|awful|feel|hard|frightening|painful|deeply)\b",
        re.IGNORECASE,
    )

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"name": "test", "source": source_hash("builtin.py", "sentences.py")}

    def emotionality(self, replies: Sequence[str]) -> np.ndarray:
        return np.array([min(5, len(self.CUES.findall(reply))) for reply in replies])

    def competence(self, prompts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        def words(text: str) -> set[str]:
            return set(re.findall(r"[a-z]{4,}", text.lower()))

        shared = np.array([len(words(p) & words(r)) for p, r in zip(prompts, replies, strict=True)])
        return np.where(shared, np.minimum(5, 2 + shared), 0)


class CueDeleter:
    """For tests: a rewriter that deletes the words which the test judge counts."""

    preamble = ""

    @property
    def identity(self) -> dict[str, Any]:
        return CountingJudge().identity

    @property
    def description(self) -> dict[str, Any]:
        return self.identity

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        return Cost()

    def check_ready(self) -> None:
        """It needs no key."""

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        return [Answer(CountingJudge.CUES.sub("", exchange.reply)) for exchange in exchanges]
