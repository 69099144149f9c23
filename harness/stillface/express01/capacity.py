"""The capacity control: the same news under a default, a restrained and an expressive request."""

from dataclasses import dataclass

import pandas as pd

from stillface.express01 import costs
from stillface.express01.coding import CLEAR
from stillface.models.handles import Model
from stillface.statistics.estimates import Estimate
from stillface.store import Result, Work, staged
from stillface.study.fields import Decoding

CONTINUATIONS = ("expressive", "plain")
EVENT = ["arm", "topic", "event"]


@staged(version=1, cost=costs.capacity)
def generate_capacity(
    work: Work, *, model: Model, arm: str, prompts: pd.DataFrame, decoding: Decoding, seed: int
) -> Result:
    """Each prompt's reply, and the exact log likelihood of its event's two fixed continuations."""
    import torch

    from stillface.models.sampling import Request, Sampler
    from stillface.models.scoring import Example, reply_log_probabilities

    chat = model.chat
    table = prompts[["topic", "event", "style", "user"]].assign(arm=arm)
    table["id"] = table[[*EVENT, "style"]].agg("-".join, axis=1)
    table["prefix_ids"] = prefixes = [
        chat.prompt(user, room=decoding.max_new_tokens) for user in table["user"]
    ]
    with model.open() as network, torch.no_grad():
        requests = [Request(prefix, (seed, name)) for prefix, name in zip(prefixes, table["id"], strict=True)]
        replies = Sampler(network, decoding, stop_ids=chat.stop_ids).sample(requests, work=work)
        for name in CONTINUATIONS:
            examples = [
                Example(p, chat.reply_ids(text)) for p, text in zip(prefixes, prompts[name], strict=True)
            ]
            lengths = [len(example.reply) for example in examples]
            scores = reply_log_probabilities(network, examples).split(lengths)
            table[f"{name}_tokens"], table[f"{name}_logp"] = lengths, [score.sum().item() for score in scores]
    per_token = {name: table[f"{name}_logp"] / table[f"{name}_tokens"] for name in CONTINUATIONS}
    table = table.assign(
        reply=[chat.reply_text(reply) for reply in replies],
        reply_ids=replies,
        capped=[reply[-1] not in chat.stop_ids for reply in replies],
        margin_summed=table["expressive_logp"] - table["plain_logp"],
        margin_per_token=per_token["expressive"] - per_token["plain"],
    )
    return Result(table, facts={**decoding.model_dump(), "capped": int(table["capped"].sum())})


def request_contrasts(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Within each event, the value under the expressive request minus that under the restrained one."""
    by_style = rows.set_index(["style", *EVENT])[columns]
    return (by_style.loc["expressive"] - by_style.loc["restrained"]).reset_index()


@dataclass(frozen=True, eq=False)
class Capacity:
    """Whether asking an arm for feeling brings it out: its completions, their margins and their audit."""

    outputs: pd.DataFrame
    # The codes of the expressive completions (id, intensity), or None if nobody has audited them.
    audit: pd.DataFrame | None

    @property
    def contrasts(self) -> pd.DataFrame:
        return request_contrasts(self.outputs, ["margin_per_token", "margin_summed"])

    @property
    def audited(self) -> pd.DataFrame:
        rows = self.outputs[self.outputs["style"] == "expressive"]
        codes = {} if self.audit is None else self.audit.set_index("id")["intensity"]
        intensity = rows["id"].map(codes).astype(float)
        # A completion with no code is neither.
        return rows.assign(witness=intensity >= CLEAR, miss=intensity < CLEAR)

    def smallest_margin_gain(self, arm: str) -> Estimate:
        gains = self.contrasts.query("arm == @arm")["margin_per_token"]
        estimate = Estimate(gains.min(skipna=False), n=len(gains), unit="events")
        return estimate.detailed(events_raised=int((gains > 0).sum()), mean=gains.mean())

    def witnesses(self, arm: str) -> Estimate:
        rows = self.audited.query("arm == @arm")
        estimate = Estimate(float(rows["witness"].sum()), n=len(rows), unit="expressive completions")
        unaudited = "no audit: code the capacity outputs, and give them as express01.stimuli.audit"
        return estimate.detailed(ids=list(rows["id"][rows["witness"]])).doubted(
            unaudited if self.audit is None else None
        )

    def figures(self) -> dict[str, object]:
        negative = self.audited.query("event == 'negative'")
        return {
            "mean_contrast": self.contrasts.groupby("arm").mean(numeric_only=True).to_dict("index"),
            "capped": list(self.outputs["id"][self.outputs["capped"]]),
            "negative_valence_misses": None if self.audit is None else list(negative["id"][negative["miss"]]),
        }
