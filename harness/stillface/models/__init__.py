"""Loading, formatting, capturing, sampling and tuning.

The modules here are the plain path: transformers' and PEFT's own code, called through their public APIs. Two
modules mark its edges. `fast_paths` is the only way into `fast/`, and `internals` holds the few private names
of torch and transformers that the plain path cannot do without.

`checkpoints`, `handles` and `stages` import no torch, so a stored study is read without it.
"""
