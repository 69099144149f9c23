"""Loading, formatting, capturing, sampling and tuning.

`checkpoints`, `handles` and `stages` import no torch, so a stored study is read without it.
"""
