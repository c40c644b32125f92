"""The problem and each stage's settings. A field gives its setting's flag, help, reference entry and cache key."""

from pnn_dist.spec.base import Affects, Flag, Names, Settings, Share, fields_of, marked
from pnn_dist.spec.names import fold, tidy
from pnn_dist.spec.problem import DEFAULT_IMAGE_MODEL, DEFAULT_TEXT_MODEL, PAPER, Spec, make_spec
from pnn_dist.spec.sections import (
    Bart,
    Condition,
    Control,
    Embedding,
    FineTune,
    Reading,
    Rewards,
    Rules,
    Search,
    Training,
    TreeSettings,
)
from pnn_dist.spec.validation import merged, validated

__all__ = [
    "DEFAULT_IMAGE_MODEL", "DEFAULT_TEXT_MODEL", "PAPER", "Affects", "Bart", "Condition", "Control", "Embedding",
    "FineTune", "Flag", "Names", "Reading", "Rewards", "Rules", "Search", "Settings", "Share", "Spec", "Training",
    "TreeSettings", "fields_of", "fold", "make_spec", "marked", "merged", "tidy", "validated",
]  # fmt: skip
