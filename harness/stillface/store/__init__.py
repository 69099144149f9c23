"""Stages, and the folder that keeps their results."""

from stillface.store.costs import Load
from stillface.store.results import Result
from stillface.store.stages import Stage, digest, free, staged
from stillface.store.store import DEFAULT_STORE, Observer, Store, Work

__all__ = [
    "DEFAULT_STORE",
    "Load",
    "Observer",
    "Result",
    "Stage",
    "Store",
    "Work",
    "digest",
    "free",
    "staged",
]
