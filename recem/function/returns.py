"""Reads the metrics that a training function returns or reports."""

import math
import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from recem.config.metrics import is_on_test
from recem.config.storable import storage_problem
from recem.records import Outcome

_MOST_SAMPLES = 10_000_000


class Misuse(TypeError):
    """The function does not keep to the interface."""


def metric_column(name: str, taken: Collection[str]) -> str:
    return f"metric.{name}" if name in taken else name


def measured(returned: Mapping[Any, Any], final: bool, taken: Collection[str]) -> Outcome:
    """Read what a function returned. Scores per sample become their mean, and a confirm trial keeps them too."""
    by_sample = {name: scores for name, value in returned.items() if (scores := _scores(name, value)) is not None}
    means = {name: scores.mean() for name, scores in by_sample.items()}
    outcome = Outcome(metrics=numbers_in({**returned, **means}, "The train function returned", final, taken))
    for name, scores in by_sample.items():
        if (column := metric_column(name, taken)) in outcome.metrics:
            outcome.samples[column] = len(scores)
            if final:
                outcome.add("samples", 1, metric=column, scores=[scores])
    return outcome


def means_of(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values, with their mean in place of scores per sample."""
    return {
        name: value if (scores := _scores(name, value)) is None else scores.mean() for name, value in values.items()
    }


def _scores(name: str, value: Any) -> np.ndarray | None:
    """Return a metric's scores per sample, of shape (N,), or None if the value is no sequence of several."""
    if _is_tensor(value):
        value = value.detach().cpu().double().numpy()
    if not isinstance(value, list | tuple) and math.prod(getattr(value, "shape", ())) == 1:
        return None
    try:
        scores = np.asarray(value)
    except (ValueError, RuntimeError, TypeError):  # lists of unequal lengths, or of tensors on a GPU
        scores = np.array([])
    is_one_row = 0 < scores.size == max(scores.shape)
    if not is_one_row or scores.dtype.kind not in "biuf" or scores.size > _MOST_SAMPLES:
        raise Misuse(
            f"The train function returned {value!r:.80} for {name!r}. A metric is one number, or a flat list or array "
            f"of one for each of up to {_MOST_SAMPLES:,} samples."
        )
    return scores.astype(float).ravel()


def numbers_in(values: Mapping[Any, Any], source: str, final: bool, taken: Collection[str]) -> dict[str, float]:
    """Return the values as numbers, by column. Outside confirm, nothing about the test data is kept."""
    numbers = {}
    for name, value in values.items():
        if not isinstance(name, str) or not name.strip():
            raise Misuse(f"{source} a metric named {name!r}. A metric's name is text.")
        if problem := storage_problem(name):
            raise Misuse(f"{source} a metric whose name {problem}")
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise Misuse(f"{source} a number for {name!r} that is too large to store. Return its logarithm.")
        if final or not is_on_test(name):
            numbers[metric_column(name, taken)] = _number(value, f"{source} {value!r:.80} for {name!r}")
    return numbers


def _number(value: Any, what: str) -> float:
    """Return a value as a float, and NaN for one that is undefined or infinite."""
    if (_is_tensor(value) or isinstance(value, np.ndarray)) and math.prod(value.shape) == 1:
        value = value.item()
    if value is None:
        return math.nan
    if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
        raise Misuse(f"{what}. A metric is one number.")
    return float(value) if math.isfinite(value) else math.nan


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
