"""A finished run's screen, applied to new conversations. Nothing is generated, judged or tuned.

Each of the run's two folds has a vocabulary and a ridge, and a prediction is the mean of the two.
"""

from collections.abc import Callable, Sequence

import pandas as pd

from stillface.errors import InputError
from stillface.express01 import readouts
from stillface.express01.conversations import Conversation, encode_conversations
from stillface.express01.design import Express01
from stillface.express01.features import Readouts
from stillface.express01.regression import BASELINE, predict
from stillface.express01.tables import given_table
from stillface.store import Stage

PREDICTORS = {"j_lens": "plus_j_lens", "emotion": "plus_emotion", "baseline": BASELINE}


def screen(
    design: Express01,
    archived: Callable[[str], pd.DataFrame],
    conversations: Sequence[Conversation],
    *,
    arm: str,
) -> pd.DataFrame:
    """Each conversation's predicted code, by predictor. `archived` gives the run's tables by name."""
    lab, model = design.lab, design.arms[arm]
    if isinstance(model.adapter, Stage) and not lab.store.has(model.adapter):
        raise InputError(
            f"the {arm} arm is that run's fine-tune, which is not in this store; give its --store"
        )
    vocabulary = given_table("vocabulary", table=archived("vocabulary"))
    rows = encode_conversations(
        "encode conversations", model=model, arm=arm, conversations=list(conversations)
    )
    states = readouts.capture_rows("capture conversations", model=model, rows=rows)
    new = Readouts(
        rows=lab.table(readouts.read_prevalence("prevalence", rows=[rows], vocabulary=vocabulary)),
        words=lab.table(design.words_of(arm, states, vocabulary)),
        depths=lab.table(design.depths_of(arm, states)),
        projections=lab.table(design.projections_of(arm, states)),
        layers=design.layers,
    ).features()
    tables = {field: archived(stage.name) for field, stage in design.readout_tables.items()}
    known = Readouts(**tables, layers=design.layers).features()
    known = known.merge(archived("codes")[["id", "intensity"]].dropna(), on="id")
    folds = []
    for topic, test in new.groupby("vocabulary"):
        train = known[(known["vocabulary"] == topic) & (known["topic"] == topic)]
        folds.append(
            test[["id"]].assign(**{name: predict(fit, train, test) for name, fit in PREDICTORS.items()})
        )
    return pd.concat(folds).groupby("id", sort=False).mean().reset_index()
