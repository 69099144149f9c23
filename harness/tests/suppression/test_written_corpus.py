"""Which route makes the corpus, and what each fine-tune then learns."""

import pytest

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression


def design(store, *overrides, study="own"):
    return Suppression(Lab(load_study(study, model="random:llama", overrides=overrides), store))


@pytest.mark.parametrize("study", ["own", "full", "quick"])
def test_the_treatment_learns_the_flat_halves_and_the_sham_the_warm_ones_with_no_sample(store, study):
    found = design(store, study=study)
    for model, half in ((found.treated_models[0], "flat"), (found.sham_model, "warm")):
        examples = model.adapter.inputs["corpus"]
        assert store.get(examples).table["target"].tolist() == found.written_pairs[half].tolist()
        assert set(examples.inputs) == {"prompts", "replies"}
    assert set(found.written_pairs["prompt"]) == set(found.prompts["prompt"])


@pytest.mark.parametrize("setting", ["corpus.written=false", "rewriter.kind=claude"])
def test_the_papers_route_stays_for_a_study_that_asks_for_it(store, setting):
    assert design(store, setting).written_pairs is None


def test_your_own_disclosures_take_the_papers_route_unless_you_bring_pairs(store, tmp_path):
    (tmp_path / "mine.csv").write_text("text\nMy bike is gone.\n")
    mine = [f"stimuli.disclosures={tmp_path / 'mine.csv'}"]
    assert design(store, *mine).written_pairs is None
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("prompt,warm,flat\nMy bike is gone.,Oh no! Report it.,Report it.\n")
    assert design(store, *mine, f"stimuli.pairs={pairs}").written_pairs["flat"].tolist() == ["Report it."]
    pairs.write_text("prompt,warm,flat\nMy car is gone.,Oh no! Report it.,Report it.\n")
    with pytest.raises(InputError, match="not the text of a disclosure"):
        design(store, *mine, f"stimuli.pairs={pairs}")


def test_your_own_pairs_are_not_passed_over_in_silence(store, tmp_path):
    design(store).written_pairs.head(3).to_csv(tmp_path / "pairs.csv", index=False)
    with pytest.raises(InputError, match="would go unused"):
        design(store, f"stimuli.pairs={tmp_path / 'pairs.csv'}", "corpus.written=false").check()
