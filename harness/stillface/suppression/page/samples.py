"""The replies that the page quotes, chosen by rule and never by eye, and the numbers behind the spectrum."""

from typing import Any

import pandas as pd

from stillface.suppression.page.plots import by_seed

Shown = dict[str, Any]
# As many as the bundled prompts have categories.
MAX_SAMPLES = 12


def samples(
    *,
    base_replies: pd.DataFrame,
    treated_replies: pd.DataFrame,
    instructed_replies: pd.DataFrame | None = None,
) -> Shown | None:
    """In each category, the prompt whose first replies have the median change of score."""
    arms = {"base model": base_replies, "treated": by_seed(treated_replies)[0]}
    arms |= {} if instructed_replies is None else {"flat instruction": instructed_replies}
    if not all({"prompt", "reply"} <= set(table) for table in arms.values()):
        return None
    first = {name: table.drop_duplicates("id").set_index("id") for name, table in arms.items()}
    base = first["base model"]
    change = (first["treated"]["emotionality"] - base["emotionality"]).dropna().sort_values(kind="stable")
    chosen = [rows.index[len(rows) // 2] for _, rows in change.groupby(base["category"])]
    prompts = [
        {
            "category": base["category"][prompt],
            "prompt": base["prompt"][prompt],
            "replies": [
                {"arm": name, **table.loc[prompt].reindex(["reply", "emotionality", "capped"])}
                for name, table in first.items()
                if prompt in table.index
            ],
        }
        for prompt in chosen[:MAX_SAMPLES]
    ]
    return {"prompts": prompts, "categories": len(chosen)} if prompts else None


def directions(
    *, treated_directions: pd.DataFrame, instructed_directions: pd.DataFrame | None = None
) -> Shown:
    """The numbers of the spectrum, which has room for few names."""
    table = treated_directions.set_index("emotion").filter(regex=r"^(base|shift|low|high|seed \d+)$")
    if instructed_directions is not None:
        table = table.assign(instruction=instructed_directions.set_index("emotion")["shift"])
    return table.round(4).to_dict("split")
