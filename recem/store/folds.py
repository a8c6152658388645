"""Validation folds, as the study system sees them: a trial's seed decides which samples ``val`` holds."""

FOLDED_SPLIT = "val"


def is_folded(metric: str) -> bool:
    """Tell whether a metric is measured on other samples in each fold."""
    return metric.partition(".")[0] == FOLDED_SPLIT


def fold_name(fold: int) -> str:
    """Return the name that a fold's subjects are stored under, as if it were a split."""
    return f"{FOLDED_SPLIT}:{fold}"
