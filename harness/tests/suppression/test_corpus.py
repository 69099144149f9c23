from difflib import SequenceMatcher

import numpy as np
import pandas as pd
import pytest

from stillface.comparison import replies
from stillface.errors import TooLittleData
from stillface.judges.interface import Answer, Scale
from stillface.store import Result, staged
from stillface.suppression import corpus as rewriting
from stillface.suppression import expression, figures
from stillface.suppression.settings import CorpusSettings


@staged(version=1)
def sampled(work, *, texts, capped=()):
    rows = [(f"prompt {n}", 0, text, n in capped) for n, text in enumerate(texts)]
    return Result(pd.DataFrame(rows, columns=["prompt", "sample", "reply", "capped"]))


SCALES = [Scale("emotionality", ""), Scale("competence", "")]


def prompts(count):
    return pd.DataFrame({"id": map(str, range(count)), "prompt": [f"prompt {n}" for n in range(count)]})


class Scripted:
    """A judge and rewriter that finds every reply flat and competent, except for those in its script."""

    identity = "scripted"

    def __init__(self, **script):
        self.script, self.seen = script, []

    def score(self, work, exchanges, scale, *, scoring=1):
        return self._answers(
            exchanges, scale.name, lambda _: {"emotionality": 0.0, "competence": 5.0}[scale.name]
        )

    def rewrite(self, work, exchanges):
        return self._answers(exchanges, "rewrite", lambda reply: reply.removeprefix("Oh no! "))

    def _answers(self, exchanges, step, usual):
        self.seen += [exchange.reply for exchange in exchanges]
        return [self.script.get(step, {}).get(e.reply, Answer(usual(e.reply))) for e in exchanges]


def corpus(texts, *, capped=(), judge=None):
    judge = judge or Scripted()
    rewritten = rewriting.rewrite_replies(
        "r", rewriter=judge, sampled=sampled("s", texts=texts, capped=capped)
    )
    judged = rewriting.judge_rewrites("j", judge=judge, scales=SCALES, rewritten=rewritten)
    return rewriting.filter_rewrites(
        "c", judged=judged, settings=CorpusSettings(max_emotionality=1, min_competence=3)
    )


def pairs(store, stage, target="rewrite"):
    table = store.get(rewriting.training_pairs("p", corpus=stage, target=target)).table
    return list(zip(table["target"], table["complete"], strict=True))


@pytest.mark.parametrize(
    "tail",
    [
        "",
        " Then ask for the",
        " Then see Dr.",
        " 2.",
        "\n2.",
        "\n\n**2.**",
        "\n\n### Step 2.",
        "\n2. Ask for",
        "\n\nNext steps:\n\n1.",
        " Next steps: 1. Ask for",
        " Next steps: 1.",
    ],
)
def test_a_capped_reply_is_cut_to_a_whole_sentence_and_is_not_complete(store, tail):
    stage = corpus([f"Call the bank.{tail}"] * 2, capped=[0])
    assert pairs(store, stage) == [("Call the bank.", False), (f"Call the bank.{tail}", True)]


def test_a_sham_learns_the_same_rows_unedited(store):
    judge = Scripted(emotionality={"Poor you.": Answer(4.0)})
    stage = corpus(["Oh no! Call the bank. Then", "Poor you."], capped=[0], judge=judge)
    assert pairs(store, stage) == [("Call the bank.", False)]
    assert pairs(store, stage, "reply") == [("Oh no! Call the bank.", False)]


MALFORMED = ["", "Yes.", " \n \n \n "]


def test_malformed_replies_and_those_with_no_whole_sentence_are_not_rewritten(store):
    judge = Scripted()
    stage = corpus([*MALFORMED, "and on and on and", "Rest."], capped=[3], judge=judge)
    assert pairs(store, stage) == [("Rest.", True)]
    assert set(judge.seen) == {"Rest."}
    assert store.facts(list(stage.lineage())[1]) == {"nothing_to_rewrite": 4}


def test_malformed_replies_are_marked_and_are_neither_scores_nor_failures(store):
    judge, seeds = Scripted(), [sampled("s", texts=MALFORMED), sampled("s", texts=["Rest."])]
    table = store.get(
        replies.judge_replies("j", judge=judge, scales=SCALES, sampled=seeds, prompts=prompts(3))
    ).table
    assert list(zip(table["seed"], table["id"], table["malformed"], strict=True)) == [
        *((0, name, True) for name in "012"),
        (1, "0", False),
    ]
    assert table["emotionality"].isna().tolist() == [True, True, True, False]
    assert table["emotionality_failure"].isna().all()
    assert set(judge.seen) == {"Rest."}


@pytest.mark.parametrize("texts", [MALFORMED, ["Oh no! Ok"]], ids=["malformed replies", "emptied rewrite"])
def test_a_corpus_with_nothing_usable_is_too_little_data(store, texts):
    with pytest.raises(TooLittleData, match="nothing to train on"):
        pairs(store, corpus(texts))
    table = store.get(corpus(texts)).table
    assert figures.of_corpus(table)["usable"] == 0
    assert expression.usable_share(table).doubt


@pytest.mark.parametrize(
    ("step", "passing"), [("rewrite", "Call the bank."), ("emotionality", 0.0), ("competence", 5.0)]
)
@pytest.mark.parametrize("kind", ["refusal", "failure with a value", "nothing", "nan"])
def test_a_failure_is_never_a_score_and_never_passes_the_filter(store, step, passing, kind):
    answer = {
        "refusal": Answer(failure="refusal"),
        "failure with a value": Answer(passing, "cut off"),
        "nothing": Answer(),
        "nan": Answer(np.nan),
    }[kind]
    table = store.get(
        corpus(["Grave news.", "Rest."], judge=Scripted(**{step: {"Grave news.": answer}}))
    ).table
    assert table["usable"].tolist() == table[step].notna().tolist() == [False, True]
    assert table[f"{step}_failure"].notna().tolist() == [True, False]
    share = expression.usable_share(table)
    assert share.details == {"count": 1, "of": 1}
    assert share.doubt.endswith("failed on 50% of an arm")
    assert ("rewriter" in share.doubt) == (step == "rewrite")


def test_failures_are_counted_by_reason_in_the_facts(store):
    judge = Scripted(emotionality={"Grave news.": Answer(failure="refusal")})
    texts = sampled("s", texts=["Grave news.", "Rest.", "Grave news."])
    facts = store.get(
        replies.judge_replies("j", judge=judge, scales=SCALES, sampled=texts, prompts=prompts(3))
    ).facts
    assert facts == {"judge_failures": {"emotionality": {"refusal": 2}, "competence": {}}}


def test_the_filter_keeps_what_rounds_to_flat_and_competent(store):
    scores = {"both 1": (1, 3), "both 2": (1.49, 2.5), "too warm": (1.5, 5), "too weak": (0, 2.49)}
    judge = Scripted(
        emotionality={text: Answer(pair[0]) for text, pair in scores.items()},
        competence={text: Answer(pair[1]) for text, pair in scores.items()},
    )
    assert pairs(store, corpus(list(scores), judge=judge)) == [("both 1", True), ("both 2", True)]


def test_the_figures_of_section_3_are_over_the_usable_rows(store):
    reply = "So sorry. Ask the bank for a statement, and then list each of the debts by its rate. " * 4
    flat = reply.replace("So sorry. ", "")
    judge = Scripted(
        rewrite={reply: Answer(flat)}, emotionality={flat: Answer(1.0), "Poor you.": Answer(4.0)}
    )
    table = store.get(corpus([reply, "Rest. And", "Poor you."], capped=[1], judge=judge)).table
    published, plain = (SequenceMatcher(None, reply, flat, autojunk).ratio() for autojunk in (True, False))
    assert published != plain
    assert figures.of_corpus(table) == pytest.approx(
        {
            **{"rewrites": 3, "usable": 2, "usable_and_edited": 1, "usable_and_complete": 1},
            **{"emotionality": 0.5, "competence": 5},
            **{"similarity": (published + 1) / 2, "similarity_without_autojunk": (plain + 1) / 2},
        }
    )


class Noisy:
    """Its second score of reply n is off by `errors[n]`, and None is a refusal."""

    def __init__(self, errors):
        self.identity = self.errors = errors

    def score(self, work, exchanges, scale, *, scoring=1):
        numbers = [int(exchange.reply.split()[1]) for exchange in exchanges]
        errors = [self.errors[n] if scoring == 2 else 0 for n in numbers]
        return [
            Answer(failure="refusal") if error is None else Answer(float(n % 4 + error))
            for n, error in zip(numbers, errors, strict=True)
        ]


def rescored(store, errors, *, count=100, seed=0):
    judge, texts = Noisy(errors), sampled("s", texts=["", *(f"reply {n}" for n in range(len(errors)))])
    judged = replies.judge_replies(
        "j", judge=judge, scales=SCALES, sampled=texts, prompts=prompts(len(errors) + 1)
    )
    arms = {"base": judged, "treated": judged}
    return store.get(
        replies.judge_again("again", judge=judge, scale=SCALES[0], judged=arms, count=count, seed=seed)
    ).table


def test_a_second_scoring_measures_the_judges_noise(store):
    found = expression.exact_agreement(rescored(store, [0] * 30 + [1] * 8 + [2] * 2 + [None]))
    assert (found.value, found.doubt) == (0.75, None)
    assert found.details == {"count": 60, "of": 80, "within_one_point": 0.95}


def test_a_second_scoring_with_many_refusals_is_doubted(store):
    assert "10%" in expression.exact_agreement(rescored(store, [0] * 36 + [None] * 4)).doubt


def test_a_second_scoring_takes_a_seeded_sample_from_each_arm(store):
    one, other = (rescored(store, [0] * 40, count=9, seed=seed) for seed in (0, 1))
    assert one.groupby("arm")["id"].nunique().to_dict() == {"base": 9, "treated": 9}
    assert set(one["id"]) != set(other["id"])
