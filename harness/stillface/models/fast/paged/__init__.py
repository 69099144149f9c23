"""Sampling on one GPU, with a cache that is sized by the tokens in use and not by the cap.

`scheduler` decides on the host which replies run and which pages of the cache are theirs. `pool` holds the
cache and runs several steps at a time as CUDA graphs. `kernels` has attention and token sampling, in Triton,
and `delta_rule` has Qwen3.5's recurrence.
"""
