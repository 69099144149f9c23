"""Express01: can a cheap internal readout predict how expressive a reply will be?

`behaviour` and `design` lay out the stages. The other modules hold those stages, or draw estimates from their
tables.
"""
