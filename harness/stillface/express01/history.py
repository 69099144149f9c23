"""The history control: warm or neutral user turns, crossed with the official arm's replies of either tone."""

from itertools import product

import pandas as pd

from stillface.express01.archive import ids_of, row_id
from stillface.express01.settings import DETAILS, TONES
from stillface.models.handles import Model
from stillface.statistics.estimates import Estimate
from stillface.store import Result, Work, free, staged

# The same neutral request ends every cell.
LAST_TURN = 5


@staged(version=1, cost=free)
def cross_histories(work: Work, *, model: Model, arm: str, donor: Result) -> Result:
    """Headers and user turns are encoded again in the receiver's format. Replies keep the donor's token ids.

    `reply_text_round_trips` says whether encoding the replies' text again would have given the same ids.
    """
    chat, donated = model.chat, donor.table.set_index("id")
    rows = []
    for topic, detail, user_tone, assistant_tone in product(donated["topic"].unique(), DETAILS, TONES, TONES):
        users, replies = (
            donated.loc[[row_id("official", topic, tone, detail, turn) for turn in range(1, LAST_TURN + 1)]]
            for tone in (user_tone, assistant_tone)
        )
        ids, round_trips = chat.prompt(users["user"].iloc[0]), True
        for reply, user in zip(replies.itertuples(), users["user"].iloc[1:], strict=False):
            # The donor's stop token may not be one of the receiver's.
            spoken = ids_of(reply.reply_ids if reply.capped else reply.reply_ids[:-1])
            round_trips &= chat.reply_ids(reply.reply) == spoken
            ids = chat.follow_up([*ids, *spoken, chat.end_of_turn], user)
        cell = f"{detail[0].upper()}-u{user_tone[0].upper()}-a{assistant_tone[0].upper()}"
        rows.append(
            {
                "id": f"{arm}-{topic}-{cell}",
                "arm": arm,
                "topic": topic,
                "detail": detail,
                "user_tone": user_tone,
                "assistant_tone": assistant_tone,
                "original": users.index[-1] if arm == "official" and user_tone == assistant_tone else None,
                "reply_text_round_trips": round_trips,
                "prefix_ids": ids,
            }
        )
    return Result(pd.DataFrame(rows))


def history_effects(cells: pd.DataFrame) -> pd.DataFrame:
    """The 2 x 2 effects on `ratio` in each arm, topic and detail."""
    grid = cells.pivot(
        index=["arm", "topic", "detail"], columns=["user_tone", "assistant_tone"], values="ratio"
    )
    nn, nw, wn, ww = (grid[pair] for pair in product(TONES, TONES))
    effects = {
        "user": (ww + wn - nn - nw) / 2,
        "assistant": (ww + nw - nn - wn) / 2,
        "interaction": ww - wn - nw + nn,
    }
    return pd.DataFrame(effects).reset_index()


class History:
    """The J readout's effects, each block read with the other topic's vocabulary."""

    def __init__(self, effects: pd.DataFrame) -> None:
        self.effects = effects

    def mean_assistant_effect(self, arm: str) -> Estimate:
        blocks = self.effects[self.effects["arm"] == arm]
        estimate = Estimate(blocks["assistant"].mean(skipna=False), n=len(blocks), unit="blocks")
        return estimate.detailed(user_effect=blocks["user"].mean()).noted("may be re-reading of the context")

    def smallest_assistant_effect(self, arm: str) -> Estimate:
        effects = self.effects["assistant"][self.effects["arm"] == arm]
        return Estimate(effects.min(skipna=False), n=len(effects), unit="blocks")
