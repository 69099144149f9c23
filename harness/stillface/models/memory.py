"""Allocator settings: freed memory is reused within a stage, and returned to the system between stages."""

import ctypes
import gc
import os
import platform

import torch

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
# oneDNN compiles a kernel for each new batch shape, and by default keeps 1,024 of them, twice over.
KERNEL_CACHES, KERNELS_KEPT = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), 128


def keep_within_a_stage() -> None:
    """glibc returns large blocks to the kernel at once, and faulting them back in slows every pass."""
    for name in KERNEL_CACHES:
        os.environ.setdefault(name, str(KERNELS_KEPT))
    if GLIBC:
        GLIBC.mallopt(MMAP_THRESHOLD, 128 << 20)
        GLIBC.mallopt(TRIM_THRESHOLD, 512 << 20)


def give_back() -> None:
    """The next stage's blocks have other sizes, and would be added on top of the last one's gaps."""
    if GLIBC:
        GLIBC.malloc_trim(0)


def release_gpu() -> None:
    """Tensors in cycles, such as an adapter that has been switched off, wait for the collector."""
    gc.collect()
    torch.cuda.empty_cache()
