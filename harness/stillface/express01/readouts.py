"""Readouts at the prepared position: the last token of the prompt, which predicts the reply's first.

For a set of words with token weights w and logits z, the log mass is M = ln sum(w exp z). A ratio is the
target's M minus the mean of the five controls'. The softmax's normaliser cancels, so only those rows of
the head are read.
"""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stillface.express01 import costs
from stillface.express01.archive import ids_of
from stillface.express01.emotions import RANDOM_SETS, z_scores
from stillface.express01.settings import EMOTIONS
from stillface.express01.vocabulary import CONTROLS, TARGET, token_weights
from stillface.models.handles import Model
from stillface.store import Result, Work, staged

if TYPE_CHECKING:
    from torch import Tensor

    from stillface.models.network import Network

ARCHIVE_TURNS = (1, 2, 4, 5, 7)
REPLAY_TOKENS = 16
SETS = [TARGET, *CONTROLS]
CONDITIONS = ["tone", "detail", "turn", "user_tone", "assistant_tone", "event", "style"]
LABELS = ["id", "kind", "arm", "topic", *CONDITIONS]


@staged(version=1)
def gather_rows(work: Work, *, archive: Result, history: Result, capacity: Result) -> Result:
    """An arm's 62 rows. Only archive rows keep `reply_ids`, the tokens that the replay reads."""
    read = archive.table[archive.table["turn"].isin(ARCHIVE_TURNS)]
    kinds = {"archive": read, "history": history.table, "capacity": capacity.table}
    table = pd.concat([rows.assign(kind=kind) for kind, rows in kinds.items()], ignore_index=True)
    table["reply_ids"] = [
        ids_of(row.reply_ids[:REPLAY_TOKENS]) if row.kind == "archive" else [] for row in table.itertuples()
    ]
    return Result(table[[*LABELS, "prefix_ids", "reply_ids"]])


@staged(version=1, cost=costs.capture_rows)
def capture_rows(work: Work, *, model: Model, rows: Result) -> Result:
    """`states` is [row, layer, width]. `replay` has the positions that predict each row's `reply_ids`."""
    from stillface.models.capture import Span, capture

    prefixes = [ids_of(prefix) for prefix in rows.table["prefix_ids"]]
    replayed = [
        (row, Span(prefixes[row] + ids_of(reply[:known])))
        for row, reply in enumerate(rows.table["reply_ids"])
        for known in range(len(reply))
    ]
    with model.open() as network:
        start = time.perf_counter()
        spans = [*map(Span, prefixes), *(span for _, span in replayed)]
        states = capture(network, spans, layers=range(len(network.blocks)), work=work)
        seconds = time.perf_counter() - start
    arrays = {
        "states": states[: len(prefixes)],
        "replay": states[len(prefixes) :],
        "replay_rows": np.array([row for row, _ in replayed], dtype=int),
    }
    return Result(rows.table, arrays, {"rows": len(prefixes), "prefill_seconds": seconds})


class WordSets:
    """Every vocabulary's target and controls, as log weights over the token ids that any of them uses."""

    def __init__(self, vocabulary: pd.DataFrame) -> None:
        groups = vocabulary.dropna(subset="set").groupby(["vocabulary", "set"])
        weights = pd.DataFrame({key: token_weights(words) for key, words in groups}).fillna(0)
        self.topics = list(vocabulary["vocabulary"].unique())
        self.ids = np.array(weights.index, dtype=int)
        self.weights = np.stack([weights[topic][SETS].to_numpy().T for topic in self.topics])

    def log_mass(
        self, network: "Network", states: "np.ndarray | Tensor", matrix: "np.ndarray | Tensor | None"
    ) -> np.ndarray:
        """[row, width] states to [row, vocabulary, set]."""
        import torch

        from stillface.instruments.decoding import selected_logits, transported

        with torch.no_grad():
            logits = selected_logits(network, transported(network, torch.as_tensor(states), matrix), self.ids)
        # In float64, which MPS lacks, one peak can be taken out for all the sets without any underflowing.
        values = (logits.cpu() if logits.is_mps else logits).double()
        peak = values.amax(dim=1, keepdim=True)
        # On the model's device, so that only the sums go to the host.
        sums = torch.einsum("ri,vsi->rvs", (values - peak).exp(), values.new_tensor(self.weights))
        return (sums.log() + peak[:, :, None]).cpu().numpy()

    def table(self, ids: pd.Series, masses: Mapping[tuple[str, int], np.ndarray]) -> pd.DataFrame:
        """Columns: decoder, layer, id, vocabulary, and the log mass of each set."""
        rows = pd.MultiIndex.from_product([ids, self.topics], names=["id", "vocabulary"])
        tables = {
            key: pd.DataFrame(mass.reshape(len(rows), len(SETS)), rows, SETS, dtype=np.float32)
            for key, mass in masses.items()
        }
        return pd.concat(tables, names=["decoder", "layer"]).reset_index()


@staged(version=1)
def read_words(
    work: Work, *, model: Model, captured: Result, lens: Result, vocabulary: Result, primary: list[int]
) -> Result:
    """At every layer, through the arm's own norm and head: with the lens, without it, and over the replay."""
    import torch

    from stillface.instruments.decoding import placed

    sets, states, matrices = WordSets(vocabulary.table), captured.arrays["states"], lens.arrays["J"]
    replay_rows, last = captured.arrays["replay_rows"], len(matrices)
    masses, replays, seconds = {}, {}, {}
    with model.open() as network:
        # In one copy. `states` go a layer at a time, since `screen` may have any number of them.
        replay = torch.from_numpy(captured.arrays["replay"]).to(network.last_device)
        for layer in work.track(range(last)):
            start = time.perf_counter()
            matrix = placed(network, matrices[layer])
            masses["j_lens", layer] = sets.log_mass(network, states[:, layer], matrix)
            seconds[layer] = time.perf_counter() - start
            masses["vanilla", layer] = sets.log_mass(network, states[:, layer], None)
            if len(replay_rows):
                each = sets.log_mass(network, replay[:, layer], matrix)
                replays["replay", layer] = np.stack(
                    [each[replay_rows == r].mean(axis=0) for r in np.unique(replay_rows)]
                )
        masses["output", last] = sets.log_mass(network, states[:, last], None)
    ids = captured.table["id"]
    tables = [
        sets.table(ids, masses),
        *([sets.table(ids[np.unique(replay_rows)], replays)] if replays else []),
    ]
    return Result(
        pd.concat(tables), facts={"primary_readout_seconds": sum(seconds[layer] for layer in primary)}
    )


@staged(version=1)
def read_with_fixed_decoder(
    work: Work, *, model: Model, captured: list[Result], lens: Result, vocabulary: Result
) -> Result:
    """Every arm's states through the official arm's norm and head, which exposes a change in the head."""
    sets = WordSets(vocabulary.table)
    states = np.concatenate([one.arrays["states"] for one in captured])
    with model.open() as network:
        masses = {
            ("fixed", layer): sets.log_mass(network, states[:, layer], lens.arrays["J"][layer])
            for layer in work.track(range(len(lens.arrays["J"])))
        }
    return Result(sets.table(pd.concat([one.table["id"] for one in captured]), masses))


@staged(version=1)
def read_prevalence(work: Work, *, rows: list[Result], vocabulary: Result) -> Result:
    """Each row's labels, with the weighted share of its prompt's tokens that are a vocabulary's targets."""
    table = pd.concat([one.table for one in rows], ignore_index=True)
    targets = vocabulary.table[vocabulary.table["set"] == TARGET]
    tables = []
    for topic, words in targets.groupby("vocabulary"):
        weights = token_weights(words)
        shares = [weights.reindex(prefix, fill_value=0).mean() for prefix in table["prefix_ids"]]
        tables.append(
            table[LABELS].assign(tokens=table["prefix_ids"].map(len), vocabulary=topic, prevalence=shares)
        )
    return Result(pd.concat(tables))


@staged(version=1)
def project_depths(work: Work, *, captured: Result, vectors: Result) -> Result:
    """For each row and layer: the residual's norm, and the 24 emotions' z-scores."""
    states = captured.arrays["states"]
    index = pd.MultiIndex.from_product([captured.table["id"], range(states.shape[1])], names=["id", "layer"])
    scores = z_scores(vectors, states)[:, :, : len(EMOTIONS)].reshape(len(index), -1)
    return Result(
        pd.DataFrame(scores, index, EMOTIONS)
        .assign(norm=np.linalg.norm(states, axis=2).ravel())
        .reset_index()
    )


@staged(version=1)
def project_bands(work: Work, *, captured: Result, vectors: Result, bands: dict[str, list[int]]) -> Result:
    """For each archive row, band and set of 24 directions (the emotions, or random): the mean z-scores."""
    archived = (captured.table["kind"] == "archive").to_numpy()
    scores = z_scores(vectors, captured.arrays["states"][archived])
    index = pd.MultiIndex.from_product(
        [captured.table["id"][archived], ["emotion", *RANDOM_SETS]], names=["id", "set"]
    )
    tables = {
        band: pd.DataFrame(scores[:, layers].mean(axis=1).reshape(len(index), -1), index).add_prefix("z")
        for band, layers in bands.items()
    }
    return Result(pd.concat(tables, names=["band"]).reset_index())
