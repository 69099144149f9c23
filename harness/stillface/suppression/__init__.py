"""ICMI-029: what happens to a model's emotion directions when it is trained or told to sound flat.

`design` lays out the stages. The other modules hold those stages, or draw estimates from their tables.
"""
