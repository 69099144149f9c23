"""From a study's settings to its judge and rewriter. Nothing is loaded or looked up until they are used."""

from collections.abc import Callable, Sequence

from stillface.errors import InputError
from stillface.judges.builtin import CountingJudge, OfflineJudge, OfflineRewriter
from stillface.judges.claude import Budget, Claude, ClaudeJudge, ClaudeRewriter
from stillface.judges.interface import Judge, Rewriter
from stillface.models.handles import Model
from stillface.store import Store
from stillface.study.judging import JudgeSettings, RewriterSettings
from stillface.study.schema import ModelSettings

__all__ = ["Budget", "judge_for", "rewriter_for"]

# Gives the model that the settings name, or for None the model under test.
FindModel = Callable[[ModelSettings | None], Model]


def judge_for(settings: JudgeSettings, *, store: Store, budget: Budget, find_model: FindModel) -> Judge:
    if "spending_cap" in settings.model_fields_set and settings.spending_cap != budget.cap:
        raise InputError("a run has one spending cap, judge.spending_cap; a second judge cannot set its own")
    if settings.kind == "claude":
        return ClaudeJudge(Claude(settings, budget))
    return CountingJudge() if settings.kind == "test" else OfflineJudge(store)


def rewriter_for(
    settings: RewriterSettings,
    *,
    store: Store,
    budget: Budget,
    find_model: FindModel,
    instruction: str,
    examples: Sequence[tuple[str, str, str]],
) -> Rewriter:
    """`examples` are a few of (prompt, reply, rewrite). Claude is given the instruction alone."""
    if settings.kind == "claude":
        return ClaudeRewriter(Claude(settings, budget), instruction)
    return OfflineRewriter()
