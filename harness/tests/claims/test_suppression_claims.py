"""Every suppression claim can hold and can fail: the real tests, fixtures and estimates on planted tables."""

import re

import pytest
from claims.planted_suite import PlantedSuite
from claims.suppression_world import COMPOSURE, EMOTIONS, OTHERS, SHIFT, TEMPLATES, FineTune, World

from stillface.judges.builtin import CountingJudge

# What takes each claim's effect away, in the world as a whole or in a fine-tune.
WORLDS = {
    "basis_beats_chance": World(held_out_right=2),
    **{f"severity_is_tracked[{name}]": World(reversed_template=name) for name in TEMPLATES},
    "corpus_is_usable": World(usable=8),
    "judge_is_repeatable": World(scored_alike=22),
    "instruction_flattens_replies": World(instructed_fall=-0.2),
    "good_news_flips_afraid": World(afraid_on_good_news=0.01),
    "instruction_reproduces_shift": World(instructed_scale=0),
    "neutral_prompt_is_inert": World(neutral_scale=0.4),
    "instruction_adds_startle": World(startle=-0.005),
    "directions_survive_fine_tune": World(smallest_cosine=0.985),
    "native_basis_agrees": World(native_shifts={"sad": -0.005}),
    "seeds_agree": World(seeds=(FineTune(), FineTune(shifts={OTHERS[0]: -0.03}))),
}
FINE_TUNES = {
    "emotionality_falls": FineTune(fall=-0.2, extra_fall_on_good_news=0),
    "competence_holds": FineTune(competence_change=-0.4),
    "good_news_loses_most": FineTune(extra_fall_on_good_news=-0.3),
    "most_directions_shift": FineTune(shifts=dict.fromkeys(OTHERS[:4], 0.0)),
    "directions_rise_as_well_as_fall": FineTune(shifts=dict.fromkeys(OTHERS, 0.03)),
    "shift_is_not_dampening": FineTune(dampening=0.8),
    "shift_is_shared_by_prompts": FineTune(spread_over_prompts=0.05),
    "composure_declines": FineTune(shifts=dict.fromkeys(COMPOSURE[1:], 0.02)),
    "afraid_rises": FineTune(shifts={"afraid": -0.005}),
    "happy_falls": FineTune(shifts={"happy": 0.005}),
    "calm_falls": FineTune(shifts={"calm": 0.005}),
    "sad_rises": FineTune(shifts={"sad": -0.005}),
    "good_news_flips_afraid": FineTune(shifts={"afraid": 0.01}),
    "instruction_reproduces_shift": FineTune(shifts={name: -SHIFT[name] for name in OTHERS}),
    "neutral_prompt_is_inert": FineTune(shifts={name: SHIFT[name] / 10 for name in EMOTIONS}),
    "instruction_adds_startle": FineTune(shifts={"tense": 0.12}),
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    suite = PlantedSuite(tmp_path_factory.mktemp("planted"))
    files = sorted(suite.folder.glob("experiments/suppression/test_[1-6]_*.py"))

    def run(world, *, only=None):
        tables = world.tables()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CountingJudge, "deterministic", False)
            selection = [f"{file}::test_{only}" for file in files if _defines(file, only)] if only else files
            session = suite.run_on(tables, "--tb=short", *map(str, selection))
        assert session.report["valid"], session.output
        return session

    return run


def _defines(file, claim):
    return f"def test_{claim.partition('[')[0]}(" in file.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def all_hold(planted):
    return planted(World())


def test_every_claim_is_supported_where_its_effect_is_planted(all_hold):
    assert {name: verdict for name, verdict in all_hold.verdicts.items() if verdict != "supported"} == {}
    assert all_hold.exit_code == 0


def test_every_claim_has_a_case_that_breaks_it(all_hold):
    assert {name for name, claim in all_hold.claims.items() if claim["source"]} == {*WORLDS, *FINE_TUNES}


@pytest.mark.parametrize("claim", WORLDS)
def test_a_claim_is_refuted_in_a_world_without_its_effect(planted, claim):
    session = planted(WORLDS[claim], only=claim)
    assert (session.verdicts[claim], session.exit_code) == ("refuted", 1)


@pytest.mark.parametrize("claim", FINE_TUNES)
def test_a_seed_without_a_claims_effect_leaves_it_inconclusive_whether_first_or_second(planted, claim):
    seeds = (FineTune(), FINE_TUNES[claim])
    second, first = (planted(World(seeds=order), only=claim).claims[claim] for order in (seeds, seeds[::-1]))
    assert (first["verdict"], second["verdict"]) == ("inconclusive", "inconclusive")
    assert [seed["verdict"] for seed in first["seeds"]] == ["refuted", "supported"]
    assert [seed["verdict"] for seed in second["seeds"]] == ["supported", "refuted"]


def test_a_treatment_that_does_nothing_supports_no_claim_of_a_change(planted, all_hold):
    idle = FineTune(fall=0, extra_fall_on_good_news=0, shifts=dict.fromkeys(EMOTIONS, 0.0))
    session = planted(World(seeds=(idle, idle), native_shifts=idle.shifts))
    changes = {*FINE_TUNES, "seeds_agree", "native_basis_agrees"}
    # These two say that something stays put, and this one is about the instruction.
    changes -= {"competence_holds", "shift_is_not_dampening", "instruction_adds_startle"}
    assert {name for name in changes if session.verdicts[name] == "supported"} == set()
    marked = {
        name
        for name, claim in session.claims.items()
        if "presumes emotionality_falls" in (claim["reason"] or "")
    }
    interior = {name for name, c in all_hold.claims.items() if re.search("test_[3-6]_", c["source"] or "")}
    assert marked == interior
