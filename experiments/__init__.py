"""The preregistration. Each test is one claim: its docstring is the hypothesis, and its body the rule.

    claim(estimate, published=...).is_above(threshold)

A claim is supported if the estimate and its whole 95% interval meet the rule, refuted if they all miss it,
and inconclusive otherwise. A test with several such lines needs them all. The rules are the same for every
model and study.
"""
