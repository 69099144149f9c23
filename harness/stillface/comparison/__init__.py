"""A treated model against its base, on any set of directions: readings, shifts, judged replies and nulls.

`conditions` and `design` lay out the stages. `shifts`, `nulls` and `expression` draw estimates from
their tables.
"""
