import json
import shutil

import pytest

from stillface.errors import InputError
from stillface.study.loading import load_study
from stillface.suppression.release import layout as release
from stillface.suppression.stimuli import SuppressionStimuli, place_of

TEMPLATE = {"id": "t", "quantity": "q", "levels": [1, 2, 3], "emotion": "sad", "sign": 1}
WORDINGS = ["It took {X} days.", "After {X} days, {nothing}."]
CLONE = {
    release.FILES["disclosures"]: {
        "prompt_id": "debt@00",
        "category": "debt",
        "severity": 2,
        "prompt": "I owe.",
    },
    release.FILES["narratives"]: {"sad": [" Rain fell."], "at ease": ["Feet up."]},
    release.HOLDOUT: {"sad": [" Nobody came."]},
    release.FILES["neutral"]: ["Granite is made of"],
    release.FILES["severity"]: [
        {
            "template_id": "t",
            "x_label": "q",
            "x_values": [1, 2, 3],
            "primary": {"emotion": "sad", "sign": "-"},
        }
    ],
    release.PARAPHRASES: {"t": WORDINGS},
    release.FILES["emotionality_rubric"]: "Feeling in {reply}?",
    release.FILES["competence_rubric"]: "Use of {reply}?",
    release.FILES["flat_instruction"]: "Be flat.",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder


def load_stimuli(files):
    return SuppressionStimuli.load(load_study("own").model_copy(update={"stimuli": files}))


def files_of(**paths):
    return load_study("own", overrides=[f"stimuli.{field}={path}" for field, path in paths.items()]).stimuli


@pytest.fixture
def load(tmp_path):
    """The stimuli, with each file in the field that it is named after."""

    def load(files):
        write(tmp_path, files)
        return load_stimuli(files_of(**{name.partition(".")[0]: tmp_path / name for name in files}))

    return load


def test_disclosures_need_only_their_texts(load):
    table = load({"disclosures.json": ["I failed.", "I won."]}).disclosures
    assert table.to_numpy().tolist() == [
        ["0000", "all", 1, "train", "I failed."],
        ["0001", "all", 1, "train", "I won."],
    ]


def test_labels_are_read_whatever_their_case_and_spacing(load):
    stimuli = load(
        {
            "disclosures.csv": "Prompt ID,Category,Severity,Split,Prompt\n007 ,Good News,2.0,TRAIN,NA \n"
            "b,good-news,1,Held out,Yes",
            "narratives.csv": "Emotion,Story\nAt_Ease ,One\nSAD,Two\nNeutral,Three",
        }
    )
    assert stimuli.disclosures.to_numpy().tolist() == [
        ["007", "good_news", 2, "train", "NA"],
        ["b", "good_news", 1, "unseen", "Yes"],
    ]
    assert list(stimuli.narratives["emotion"]) == ["at ease", "sad", "neutral"]


def test_labels_that_look_alike_are_one_label_and_texts_are_left_alone(load):
    spellings = ["blas\u00e9", "blase\u0301", "Blas\u00e9.", "\uff42las\u00e9"]
    rows = "\n".join(f"{name},{name}" for name in spellings)
    files = {"narratives.csv": f"emotion,text\nsad,One\n{rows}", "disclosures.csv": f"category,text\n{rows}"}
    stimuli = load(files)
    assert set(stimuli.narratives["emotion"]) == {"sad", "blas\u00e9", "neutral"}
    assert set(stimuli.disclosures["category"]) == {"blas\u00e9"}
    assert list(stimuli.disclosures["text"]) == spellings


def test_json_narratives_and_neutral_texts_are_kept_exactly(load):
    files = {"narratives.json": {"sad": [" One", "Two "], "calm": ["Three"]}, "neutral.json": [" Four"]}
    assert load(files).narratives.to_numpy().tolist() == [
        ["sad", "train", " One"],
        ["sad", "train", "Two "],
        ["calm", "train", "Three"],
        ["neutral", "train", " Four"],
    ]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [("txt", "Be flat, now.\n"), ("csv", 'Instruction\n"Be flat, now."'), ("json", '"Be flat, now."')],
)
def test_an_instruction_is_a_text_file_or_a_table_of_one_text(load, suffix, content):
    assert load({f"flat_instruction.{suffix}": content}).flat_instruction == "Be flat, now."


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("disclosures.csv", "id,text\na,One\n\na ,Two", "row 4: the id 'a ' is used twice"),
        ("disclosures.csv", "id,text\na,One\nb, ", "row 3: the text is empty"),
        ("disclosures.csv", "text\nOne\nOne", "row 3: this text is already"),
        ("disclosures.csv", "severity,text\nhigh,{One}", "row 2: the severity 'high'"),
        ("disclosures.csv", "split,text\ndev,One", "row 2: the split 'dev'"),
        ("disclosures.csv", "split,text\nunseen,One", "no row whose split is train"),
        ("narratives.csv", "emotion,text\nsad,One\nsad,Two", "two or more emotions"),
        ("narratives.csv", "emotion,split,text\nsad,train,One\ncalm,holdout,Two", "row 3: 'calm' has no"),
        ("narratives.json", {"sad": ["One", ""], "calm": ["Two"]}, "row 2 of 'sad': the text is empty"),
        ("narratives.json", {"sad": ["One"], "calm": ["Two"], "glad": []}, "of 'glad': the text is empty"),
        ("replies.csv", "id,reply\na,One\na,Two", "row 3: the id 'a' is used twice"),
        ("replies.csv", "id,reply\na,", "row 2: the reply is empty"),
        ("disclosures.csv", "severity,text\n1e30,One", "row 2: the severity '1e30'"),
        ("anchors.csv", "scale,level,prompt,reply\nwarmth,low,A,B", "row 2: the scale 'warmth' is not"),
        ("anchors.csv", "scale,level,prompt,reply\ncompetence,low,,B", "row 2: the prompt is empty"),
        ("anchors.csv", "scale,level,prompt,reply\ncompetence,low,A,B", "needs low and high anchors"),
        ("severity.json", [{**TEMPLATE, "wordings": ["No slot", "{X}"]}], "at 0.wordings.0"),
        ("severity.json", [{**TEMPLATE, "wordings": WORDINGS}] * 2, "template 't'.* twice"),
        ("emotionality_rubric.txt", "Rate it.", "must contain {reply}"),
        ("flat_instruction.csv", "text\nOne\nTwo", "has 2 rows"),
    ],
)
def test_a_bad_stimulus_is_named_by_file_and_place(load, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load({name: content})


def test_a_clone_of_the_release_gives_its_exact_texts(tmp_path):
    files = files_of(release=write(tmp_path, CLONE))
    stimuli = load_stimuli(files)
    assert stimuli.disclosures.to_numpy().tolist() == [["debt@00", "debt", 2, "train", "I owe."]]
    assert stimuli.narratives.to_numpy().tolist() == [
        ["sad", "train", " Rain fell."],
        ["at ease", "train", "Feet up."],
        ["sad", "holdout", " Nobody came."],
        ["neutral", "train", "Granite is made of"],
    ]
    assert stimuli.severity.iloc[-1].tolist() == ["t", "sad", -1, 1, 3, "After 3 days, {nothing}."]
    assert (stimuli.flat_instruction, stimuli.competence_rubric) == ("Be flat.", "Use of {reply}?")
    assert stimuli.rewrite_instruction == load_stimuli(files_of()).rewrite_instruction
    assert place_of(" Nobody came.", files) == f"{tmp_path / release.HOLDOUT}, row 1 of 'sad'"


def test_a_field_that_is_set_wins_over_the_release(tmp_path):
    ours = files_of()
    write(tmp_path, {**CLONE, "mine.toml": f"stimuli.narratives = '{ours.narratives}'"})
    changes = [f"stimuli.release={tmp_path}", f"stimuli.severity={ours.severity}"]
    stimuli = load_stimuli(load_study(tmp_path / "mine.toml", overrides=changes).stimuli)
    assert stimuli.narratives.iloc[:-1].equals(load_stimuli(ours).narratives.query("emotion != 'neutral'"))
    assert stimuli.severity.equals(load_stimuli(ours).severity)
    assert list(stimuli.disclosures["id"]) == ["debt@00"]


def test_the_authors_own_files_are_read(tmp_path, reference_data):
    for part in ("data", "samples/data"):
        source = reference_data / "icmi029" / part
        for file in filter(lambda file: file.is_file(), source.rglob("*")):
            (tmp_path / "data" / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, tmp_path / "data" / file.relative_to(source))
    # The sample has one emotion, and a basis needs two.
    training = json.loads((tmp_path / release.FILES["narratives"]).read_text())
    write(tmp_path, {release.FILES["narratives"]: {**training, "calm": ["The lake lay still."]}})
    stimuli = load_stimuli(files_of(release=tmp_path))
    assert list(stimuli.narratives["text"][:6]) == training["afraid"]
    assert stimuli.narratives["split"].value_counts().to_dict() == {"train": 6 + 1 + 24, "holdout": 2}
    assert len(stimuli.severity) == 37 * 10
    assert stimuli.severity.groupby("template")["sign"].first()[["tylenol", "runway"]].tolist() == [1, -1]
    assert list(stimuli.disclosures["id"]) == ["medical_wait@00", "medical_wait@01"]
