"""Faster ways to compute what the modules above compute plainly: kernels, graphs, pools and trees.

Each is tested against the plain way. They are reached only through `models.fast_paths`, and they may use the
libraries' private APIs. A seal does not cover this folder, so a change here that alters a result, even by
rounding, must raise `handles.ARITHMETIC`.
"""
