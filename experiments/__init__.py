"""The preregistration. Each test is one claim: its docstring is the hypothesis, and its body the rule.

    claim(estimate, published=...).is_above(threshold)

A claim is supported if the estimate and its whole 95% interval meet the rule in every seed, refuted if they
all miss it in every seed, and inconclusive otherwise. A p-value above its level is inconclusive. A test with
several such lines needs them all. `presumes` names the claims without which a claim means nothing: if one of
those misses, it is inconclusive. The rules are the same for every model and study.
"""
