"""From a study's settings to its judge and rewriter. Nothing is loaded or looked up until they are used."""

from collections.abc import Callable, Sequence
from functools import partial

from stillface.errors import InputError
from stillface.judges.builtin import CountingJudge, CueDeleter, NoJudge, OfflineJudge
from stillface.judges.claude.client import Claude
from stillface.judges.interface import Judge, Rewriter
from stillface.judges.local import LocalJudge, LocalRewriter, OfflineRewriter
from stillface.judges.openai.client import OpenAI
from stillface.judges.prompts import Example
from stillface.judges.served.roles import ServedJudge, ServedRewriter
from stillface.judges.served.spending import Budget
from stillface.models.handles import Model
from stillface.store import Store
from stillface.study.judging import LOADING, JudgeSettings, RewriterSettings, RoleSettings
from stillface.study.schema import ModelSettings

__all__ = ["Budget", "judge_for", "rewriter_for"]

# Gives the model that the settings name, or for None the model under test.
FindModel = Callable[[ModelSettings | None], Model]


def judge_for(settings: JudgeSettings, *, store: Store, budget: Budget, find_model: FindModel) -> Judge:
    if "spending_cap" in settings.model_fields_set and settings.spending_cap != budget.cap:
        raise InputError("a run has one spending cap, judge.spending_cap; a second judge cannot set its own")
    if settings.kind == "claude":
        return ServedJudge(Claude(settings, budget))
    if settings.kind == "openai":
        return ServedJudge(OpenAI(settings, budget), settings.logprobs)
    if settings.kind == "local":
        return LocalJudge(settings, partial(find_model, _model_settings(settings)))
    if settings.kind == "none":
        return NoJudge()
    return CountingJudge() if settings.kind == "test" else OfflineJudge(store)


def rewriter_for(
    settings: RewriterSettings,
    *,
    store: Store,
    budget: Budget,
    find_model: FindModel,
    instruction: str,
    examples: Sequence[Example],
) -> Rewriter:
    """`examples` are a few of (prompt, reply, rewrite). Claude is given the instruction alone."""
    if settings.kind == "claude":
        return ServedRewriter(Claude(settings, budget), instruction)
    if settings.kind == "openai":
        return ServedRewriter(OpenAI(settings, budget), instruction, examples)
    if settings.kind == "test":
        return CueDeleter()
    kind = LocalRewriter if settings.kind == "local" else OfflineRewriter
    return kind(
        settings, partial(find_model, _model_settings(settings)), instruction=instruction, examples=examples
    )


def _model_settings(settings: RoleSettings) -> ModelSettings | None:
    if settings.kind != "local" or not settings.model:
        return None
    return ModelSettings(id=settings.model, device="auto", **settings.model_dump(include=set(LOADING)))
