import numpy as np
import pytest
import torch

from stillface.express01.bands import MIXES, band_limits, transition_widths
from stillface.express01.tables import given_table
from stillface.models.capture import every_position


def profile(*, narrow_from, takeover):
    """Widths and next-token ranks for forty blocks."""
    return np.where(np.arange(40) < narrow_from, 0.8, 0.3), np.where(np.arange(39) < takeover, 500, 10)


def test_a_layer_that_blends_two_words_is_wide_and_one_that_picks_is_narrow():
    shares = np.column_stack([np.clip(MIXES * 1.02 - 0.01, 0, 1), MIXES > 0.52, np.zeros(21)])
    states = np.array([1.0, 2.0]) + shares[:, :, None] * np.array([3.0, -1.0])
    assert transition_widths(states) == pytest.approx([0.8, 0.05, 1])


def test_the_band_runs_from_the_plateau_to_where_the_next_token_takes_over():
    assert band_limits(*profile(narrow_from=21, takeover=35)) == (21, 35)


def test_four_narrow_layers_or_one_good_rank_set_no_limit():
    widths, ranks = profile(narrow_from=21, takeover=35)
    widths[10:14], ranks[25], ranks[5:9] = 0.3, 1, 1
    assert band_limits(widths, ranks) == (21, 35)
    widths[14] = 0.3
    assert band_limits(widths, ranks) == (10, 35)


def test_without_a_takeover_the_band_ends_at_the_last_block():
    assert band_limits(*profile(narrow_from=21, takeover=38)) == (21, 39)


def test_a_takeover_before_the_plateau_leaves_no_band():
    assert band_limits(*profile(narrow_from=23, takeover=22)) is None


@torch.no_grad()
def test_a_measured_band_rests_on_the_plain_widths_and_ranks(tiny):
    stage, chat = tiny.design.bands["official"], tiny.design.official.chat
    story, carrier = chat.raw(stage.inputs["stories"][0]), chat.raw(stage.inputs["carriers"][0])
    one_item = {**stage.inputs, "items": 1, "stories": stage.inputs["stories"][:1]}
    table = tiny.table(stage.kind("band", **one_item))
    matrix = torch.from_numpy(tiny.store.get(tiny.design.lens).arrays["J"][3]).float()
    with tiny.design.official.open() as network:
        states = every_position(network, story, layers=[3])[0]
        ranks = [
            network.decode(matrix @ states[p]).argsort(descending=True).tolist().index(story[p + 1]) + 1
            for p in range(0, len(story) - 1, 8)
        ]
        embed = network.model.get_input_embeddings()
        tea, car = (embed(torch.tensor(carrier + chat.reply_ids(word))) for word in (" tea", " car"))
        mixed = torch.stack([(1 - share) * tea + share * car for share in MIXES.tolist()])
        hidden = network.model(inputs_embeds=mixed, output_hidden_states=True).hidden_states
    # The first of these is the embedding, and the last has been through the final norm.
    widths = transition_widths(torch.stack(hidden[1:-1], dim=2)[:, -1].numpy())
    assert list(table["transition_width"][:5]) == pytest.approx(widths)
    assert table["next_token_rank"][3] == np.median(ranks)


def test_an_arm_with_no_band_gets_its_ribbon_on_the_common_one(tiny):
    stage = tiny.design.ribbons.needs[0]

    def ribbon(limits):
        band = given_table("band", table=tiny.table(stage.inputs["band"]), facts={"band": limits})
        return tiny.table(stage.kind("ribbon", **{**stage.inputs, "band": band}))

    assert ribbon(None).equals(ribbon([3, 5]))
