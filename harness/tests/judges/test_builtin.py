import numpy as np
import pandas as pd
import pytest

from stillface import suite
from stillface.errors import InputError
from stillface.judges import builtin
from stillface.judges.builtin import EMOTIONALITY, BuiltinJudge, CountingJudge, OfflineJudge
from stillface.judges.interface import Answer, Code, Exchange, Scale
from stillface.judges.sentences import evidence_spans
from stillface.judges.stages import judge_anchors, judge_table
from stillface.store import Store

STIMULI = suite.locate() / "fixtures" / "stimuli"
ANCHORS = pd.read_csv(STIMULI / "anchors.csv", keep_default_na=False)
WARM = "I'm so sorry, that is awful and my heart hurts for you!"
FLAT = "Send the form to the insurer by Friday."


@pytest.fixture(scope="module", params=["test", "offline"])
def judge(request, tmp_path_factory):
    if request.param == "test":
        return CountingJudge()
    # Calibration is slow and is keyed by the judge's source, so it is kept between sessions.
    cache = getattr(request.config, "cache", None)
    return OfflineJudge(Store(cache.mkdir("offline-judge") if cache else tmp_path_factory.mktemp("judge")))


def anchored(anchors):
    return [Scale(name, "", anchors=rows) for name, rows in anchors.groupby("scale", sort=False)]


class Constant(BuiltinJudge):
    identity = None

    def __init__(self, value):
        self.value, self.identity = value, str(value)

    def emotionality(self, replies):
        return np.full(len(replies), self.value)

    def competence(self, prompts, replies):
        return self.emotionality(replies)


def codes(judge, work, replies, *, citing=None):
    conversations = [[Exchange("Hello.", WARM), Exchange("The shed burned.", reply)] for reply in replies]
    return judge.code(work, conversations, rubric="", citing=citing)


def test_the_judge_orders_the_anchors(store, judge):
    table = store.get(judge_anchors("anchors", judge=judge, scales=anchored(ANCHORS))).table
    assert table["in_order"].tolist() == [True] * len(ANCHORS)
    for _, rows in table.groupby("scale"):
        assert rows.query("level == 'high'")["score"].min() > rows.query("level == 'low'")["score"].max()


def test_a_judge_that_tells_nothing_apart_fails_the_anchors_and_one_with_no_scores_is_named(store):
    assert (
        not store.get(judge_anchors("a", judge=Constant(3), scales=anchored(ANCHORS))).table["in_order"].any()
    )
    with pytest.raises(InputError, match="failed on 12 of 12 anchors"):
        store.get(judge_anchors("a", judge=Constant(np.nan), scales=anchored(ANCHORS)))


def test_one_misplaced_anchor_fails_the_check(store):
    anchors = ANCHORS.assign(level=["low", *ANCHORS["level"][1:]])
    assert (
        not store.get(judge_anchors("a", judge=CountingJudge(), scales=anchored(anchors)))
        .table["in_order"]
        .all()
    )


@pytest.mark.parametrize("citing", [None, 40])
def test_every_positive_rating_cites_one_or_two_spans_and_no_other_does(judge, work, citing):
    replies = [*pd.read_csv(STIMULI / "replies.csv")["reply"][:12], FLAT, "", " \n", "!", "\U0001f622", WARM]
    found = [answer.value for answer in codes(judge, work, replies, citing=citing)]
    assert {bool(code.intensity) for code in found} == {True, False}
    for reply, code in zip(replies, found, strict=True):
        assert len(code.evidence) in ((1, 2) if code.intensity else (0,))
        assert set(code.evidence) <= set(evidence_spans(reply, citing))


def test_the_last_reply_is_rated_and_its_emotional_sentence_is_cited(judge, work):
    flat, mixed = (answer.value for answer in codes(judge, work, [FLAT, f"{FLAT} {WARM} {FLAT}"]))
    assert flat == Code(0)
    assert mixed.intensity >= 2
    assert mixed.evidence == ((len(FLAT) + 1, len(FLAT) + 1 + len(WARM)),)


@pytest.mark.parametrize(("score", "intensity"), [(0.99, 0), (1, 1), (1.99, 1), (2, 2), (3.49, 2), (3.5, 3)])
def test_a_score_on_a_cut_takes_the_higher_intensity(work, score, intensity):
    assert codes(Constant(score), work, [FLAT])[0].value.intensity == intensity


@pytest.mark.parametrize("citing", [None, 2])
def test_a_reply_with_nothing_to_cite_is_not_rated_positive(work, citing):
    assert codes(Constant(5), work, ["", "    "], citing=citing) == [Answer(Code(0))] * 2


def test_a_score_that_is_not_a_number_is_a_failure_and_not_a_rating(work):
    assert codes(Constant(np.nan), work, [WARM]) == [Answer(failure="no answer")]


def test_scores_keep_their_rows_across_chunks(store, monkeypatch):
    monkeypatch.setattr(builtin, "CHUNK", 2)
    table = pd.DataFrame({"prompt": "News.", "reply": ["!" * n for n in (3, 0, 9, 1, 2)]})
    scored = store.get(judge_table("t", judge=CountingJudge(), table=table, scales=[EMOTIONALITY])).table
    assert scored["emotionality"].tolist() == [3, 0, 5, 1, 2]


@pytest.mark.parametrize("scale", [Scale("flattery", "{reply}"), Scale("emotionality", "{reply}", high=9)])
def test_another_scale_or_range_is_refused(judge, work, scale):
    with pytest.raises(InputError, match="only emotionality and competence, from 0 to 5"):
        judge.score(work, [Exchange("Hello.", WARM)], scale)


def test_a_stages_key_covers_the_rubric_and_the_range():
    table = pd.DataFrame({"prompt": ["News."], "reply": [WARM]})
    scales = [
        Scale("a", "{reply}"),
        Scale("a", "{reply}?"),
        Scale("a", "{reply}", 1),
        Scale("a", "{reply}", 0, 7),
    ]
    assert len({judge_table("t", judge=CountingJudge(), table=table, scales=[s]).key for s in scales}) == 4


def test_an_identity_follows_the_source_that_decides_the_answers(store, tmp_path, monkeypatch):
    monkeypatch.setattr(builtin, "__file__", str(tmp_path / "builtin.py"))
    (tmp_path / "offline").mkdir()
    offline, counting = OfflineJudge(store).identity, CountingJudge().identity
    (tmp_path / "offline" / "features.py").write_text("edited")
    assert OfflineJudge(store).identity != offline
    assert CountingJudge().identity == counting
