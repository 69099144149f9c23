"""Faster ways to compute what the modules above compute plainly: kernels, graphs, pools and trees.

Each is tested against the plain way, and `model.fast = false` turns them off. A seal does not cover this
folder, so a change here that alters a result, even by rounding, must raise `handles.ARITHMETIC`.
"""
