"""The figures: true to the tables, the same bytes each time, drawn once, and never fatal."""

from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from reports.pages import EXPERIMENTS, HOSTILE, Page, claim_of, parquet, released, table

from stillface.express01.features import Readouts
from stillface.express01.page import completions
from stillface.express01.page import plots as express01
from stillface.reports import exhibits
from stillface.reports.cache import Cache
from stillface.reports.exhibits import make_exhibits
from stillface.reports.plots import Canvas, Chart
from stillface.suppression.page import plots as suppression
from stillface.suppression.page import samples, spectrum


def directions(*names, shift=0.02):
    shifts = shift * np.arange(len(names), 0, -1)
    return pd.DataFrame({"emotion": names, "shift": shifts, "low": shifts - 0.01, "high": shifts + 0.01})


def made(kept=None, **tables):
    return make_exhibits(EXPERIMENTS, {}, parquet(**tables), kept=kept or Cache())


def panels(chart):
    chart.draw(canvas := Canvas(Figure(layout="constrained"), narrow=False))
    return canvas.figure.axes


def plotted(panel, label):
    """The first row's value and interval, for the series of that label."""
    index = [line.get_label() for line in panel.lines].index(label)
    return [panel.lines[index].get_xdata()[0], *panel.lines[index - 1].get_xdata()[:2]]


def test_figures_show_the_estimates_and_intervals_of_the_claims():
    def drawn(exhibit, *names):
        return panels(exhibit(**{name: table(name) for name in names}))

    shown = {
        "emotionality_falls": drawn(suppression.emotionality, "base_replies", "treated_replies")[1],
        "happy_falls": drawn(suppression.four_emotions, "base_readings", "treated_readings")[1],
    }
    for name, panel in shown.items():
        for seed, record in enumerate(claim_of(released(), name)["seeds"]):
            expected = [record["estimate"], *record["interval"]]
            assert plotted(panel, f"treated, seed {seed}") == pytest.approx(expected)


def test_a_depth_profile_is_the_analysiss_own_ratio_at_each_layer():
    words = table("word_readouts")
    chart = express01.depth_profiles(
        word_readouts=words, express01_rows=table("express01_rows"), statistics={}
    )
    readouts = Readouts(table("prevalence"), words, pd.DataFrame(), pd.DataFrame(), {})
    means = readouts.held_out([20]).query("arm == 'warm'").groupby("style")["j_lens"].mean()
    (curve,) = (line for line in panels(chart)[-1].lines if line.get_label() == "J-lens")
    assert dict(curve.get_xydata())[20] == pytest.approx(means["expressive"] - means["restrained"], abs=1e-4)


def test_the_null_band_is_the_first_seeds_and_the_caption_counts_who_is_outside_it():
    null = pd.DataFrame({"seed": [0] * 101 + [1], "afraid": [*np.linspace(-0.05, 0.05, 101), 9]})
    chart = spectrum.spectrum(treated_directions=directions(*"abcde"), shuffled_null=null)
    (band,) = panels(chart)[0].patches
    assert (band.get_y(), band.get_height()) == pytest.approx((-0.0475, 0.095))
    assert "3 of 5 lie outside" in chart.caption
    assert "no null bases" in spectrum.spectrum(treated_directions=directions("a")).caption


def test_a_film_starts_at_the_last_prompt_token_and_has_each_layers_top_word():
    films = table("films").query("id == 'warm-meal-neutral-expressive'")
    shown = completions.reels(films=films)
    (reel,) = shown["reels"].values()
    first = films[films["in_reply"] & (films["layer"] == shown["layers"][-1])].iloc[0]
    assert (reel["tokens"][1], reel["frames"][1][-1][0]) == (first["token"], first["top_tokens"][0])


def replies(scores, text="a reply"):
    rows = {"id": list("abc"), "category": text, "prompt": text, "reply": text, "emotionality": scores}
    return pd.DataFrame(rows).assign(capped=False, emotionality_failure=None)


def test_the_sample_is_the_median_change_and_not_the_most_striking():
    shown = samples.samples(base_replies=replies([5, 3, 1]), treated_replies=replies([0, 2, 1]))
    assert [reply["emotionality"] for reply in shown["prompts"][0]["replies"]] == [3, 2]


def test_hostile_names_and_replies_stay_text():
    names = ["$\\frac{$", "$x$", "</text><script>", "a\x00b", "悲"]
    before, after = replies([5, 3, 1], HOSTILE), replies([0, 2, None], HOSTILE)
    shown = made(treated_directions=directions(*names), base_replies=before, treated_replies=after)
    assert not shown.failures
    svg = ElementTree.fromstring(shown.made["spectrum"]["wide"])
    assert {*names[:3], "a b", "悲"} <= set(svg.itertext())
    page = Page.of(released(), shown)
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.under("samples").count(HOSTILE) == 4


def test_a_figures_bytes_do_not_depend_on_the_time_or_the_users_settings():
    chart = spectrum.spectrum(treated_directions=directions("a", "b"))
    first = chart.svg()
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9, "axes.facecolor": "black"}):
        assert chart.svg() == first
        assert matplotlib.rcParams["lines.linewidth"] == 9


def test_a_figure_is_left_out_without_its_tables_and_one_failure_costs_no_other():
    assert made(base_replies=replies([1, 2, 3]), mine=directions("a")) == exhibits.Exhibits()
    shown = made(severity_readings=directions("a"), treated_directions=directions("a"))
    assert (set(shown.charts), set(shown.failures)) == ({"spectrum"}, {"severity"})
    assert "severity: KeyError" in Page.of(released(), shown).text()


def test_a_figure_is_drawn_again_only_for_other_data_or_code_or_after_damage(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(Chart, "svg", lambda chart, narrow=False: drawn.append(narrow) or "<svg/>")

    def draws(shift=0.02):
        drawn.clear()
        cached = made(Cache(tmp_path), treated_directions=directions("a", shift=shift))
        count = len(drawn)
        assert cached == made(treated_directions=directions("a", shift=shift))
        return count > 0

    assert [draws(), draws(), draws(0.03), draws()] == [True, False, True, False]
    for file in tmp_path.glob("*/*.safetensors"):
        file.write_bytes(file.read_bytes().replace(b"svg", b"img"))
    assert [draws(), draws()] == [True, False]
    monkeypatch.setattr(exhibits, "_code", lambda: ["other code"])
    assert draws()


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert Cache(tmp_path / "file").get("key", lambda: b"made") == b"made"
