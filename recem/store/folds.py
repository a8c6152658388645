"""Validation folds, as the study system sees them: a trial's seed decides which samples ``val`` holds."""

from recem.store.declaration import Declaration

FOLDED_SPLIT = "val"


def folds_of(study: Declaration) -> int:
    """Return the K folds that a study's kind declares, or 1. A trial validates on fold ``seed % K``."""
    return getattr(study, "folds", 1)


def is_folded(metric: str) -> bool:
    """Tell whether a metric is measured on other samples in each fold."""
    return metric.partition(".")[0] == FOLDED_SPLIT


def fold_name(fold: int) -> str:
    """Return the name that a fold's subjects are stored under, as if it were a split."""
    return f"{FOLDED_SPLIT}:{fold}"
