"""Stages that only carry tables."""

import pandas as pd

from stillface.store import Result, Work, staged


@staged(version=1)
def stack_tables(work: Work, *, parts: list[Result]) -> Result:
    return Result(pd.concat([part.table for part in parts]))


@staged(version=1)
def given_table(work: Work, *, table: pd.DataFrame, facts: dict[str, object] | None = None) -> Result:
    return Result(table, facts=facts or {})
