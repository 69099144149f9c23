"""A study's fields for judges and rewriters."""

from typing import Literal

from stillface.study.fields import Count, Section


class JudgeSettings(Section):
    kind: Literal["offline", "test"]
    rescored: Count


class RewriterSettings(Section):
    kind: Literal["offline"]
