"""What a metric's values mean, and what its name says about it."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import dropwhile
from typing import Any, Literal

from recem.errors import InputError, unknown

Stage = Literal["base", "policy", "realigner"]

_VALIDATION = ("val", "valid", "validation", "dev")
_FRACTIONS = {"acc", "accuracy", "auc", "auroc", "auprc", "f1", "precision", "recall", "iou", "miou", "dice"}
_HIGHER = _FRACTIONS | {"r2", "mcc", "kappa", "ndcg", "map", "bleu", "rouge", "psnr", "ssim", "correlation"}
_HIGHER |= {"reward", "return", "fitness", "quality", "utility", "gain", "profit", "throughput", "likelihood", "elbo"}
_RESOURCES = {"time", "seconds", "latency", "memory"}
_LOWER = {"loss", "logloss", "error", "err", "mse", "rmse", "mae", "mape", "nll", "perplexity", "ppl", "brier", "ece"}
_LOWER |= {"wer", "cer", "fid", "regret", "cost", "distance", "deviance"} | _RESOURCES
NEGATIONS = {"neg", "negative"}
_OFTEN_NEGATED = {"log", "logloss", "squared", "absolute", "max", "brier", "deviance", "likelihood", "elbo"}
_OFTEN_NEGATED |= {"mse", "rmse", "mae", "mape", "nll"}


class DefaultMargin(float):
    """A type that tells the default margin from the same number, typed by a user."""


DEFAULT_MARGIN: float = DefaultMargin(0.005)


@dataclass(frozen=True)
class Metric:
    """Declares how a metric is judged and shown.

    Args:
        name: As the training function returns it. A validation metric's declaration covers its test twin too.
        minimize: Whether lower is better. By default the name decides, if it has a word like "loss" or "accuracy".
        margin: The smallest difference that matters, in the metric's units.
        label: What it measures, in words, for the report.
        fraction: Whether it runs from 0 to 1, and is shown in percent. By default its name and values decide.
        log: Whether to analyse its logarithm. By default that is done for a loss whose values span decades.
        samples: For an accuracy or another share of samples, how many there are. Intervals and safe ranges then
            allow for the noise of that sample. Returning one score per sample does so more exactly.
        undefined: What a trial without a value counts as. ``"missing"`` leaves the trial out, and a number stands in
            for the value. ``"unreached"`` is for a count of corrections: one more than can be made.
        stage: For concept models, the last part whose settings can affect it: ``"base"``, ``"policy"`` or
            ``"realigner"``. Later parts' settings are left out of its analysis.

    Example:
        >>> steps = Metric("val.steps", minimize=True, margin=10, label="steps to the goal", undefined=1000)
    """

    name: str
    _: KW_ONLY
    minimize: bool | None = None
    margin: float | None = None
    label: str = ""
    fraction: bool | None = None
    undefined: int | float | Literal["missing", "unreached"] = "missing"
    stage: Stage = "realigner"
    log: bool | None = None
    samples: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"A metric's name is text; got {self.name!r}.")
        for option, value in (("minimize", self.minimize), ("log", self.log)):
            if value not in (None, True, False):
                raise InputError(f"{self.name}: {option} is True or False; got {value!r}.")
        check_margin(self.margin)
        if self.samples is not None and not (isinstance(self.samples, int) and self.samples > 0):
            raise InputError(f"{self.name}: samples is a whole number from 1; got {self.samples!r}.")
        is_number = isinstance(self.undefined, int | float) and math.isfinite(self.undefined)
        if not is_number and self.undefined not in ("missing", "unreached"):
            raise InputError(f"{self.name}: undefined is a number, 'missing' or 'unreached'; got {self.undefined!r}.")
        if self.stage not in ("base", "policy", "realigner"):
            raise InputError(f"{self.name}: stage is 'base', 'policy' or 'realigner'; got {self.stage!r}.")


MarginsGiven = float | Mapping[str, float] | Sequence[str] | None
"""A number, a dict by metric, or texts of the forms ``0.01`` and ``METRIC=0.01``."""


@dataclass(frozen=True)
class Margins:
    """What ``--margin`` says."""

    general: float | None = None
    by_metric: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def of(given: MarginsGiven) -> "Margins":
        if isinstance(given, Mapping):
            by_metric: dict[str, Any] = dict(given)
        elif isinstance(given, list | tuple):
            parts = [str(text).rpartition("=") for text in given]
            by_metric = {name.strip(): _number(number) for name, _, number in parts}
        else:
            by_metric = {"": given}
        for margin in by_metric.values():
            check_margin(margin)
        return Margins(by_metric.pop("", None), by_metric)

    def check_names(self, metrics: Collection[str]) -> None:
        for name in self.by_metric:
            if name not in metrics:
                raise InputError(f"--margin: {unknown('metric', name, metrics)}")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--margin takes a number, or METRIC=NUMBER; got {text!r}.") from None


def sign(metric: Metric) -> int:
    """Return 1 if higher is better, and -1 if lower is. Times a value, it gives a score on which higher is better."""
    minimize = lower_is_better(metric)
    if minimize is None:
        raise InputError(
            f"Is a lower or a higher {metric.name} better? Its name does not say. "
            f"Declare it with recem.Metric({metric.name!r}, minimize=True), or with minimize=False."
        )
    return -1 if minimize else 1


def lower_is_better(metric: Metric) -> bool | None:
    """Tell whether lower is better, as declared or as the name says. Return None if that is unclear."""
    if metric.minimize is not None:
        return metric.minimize
    in_name = set(words(metric.name))
    lower = bool(in_name & _LOWER)
    higher = bool(in_name & _HIGHER) or ("score" in in_name and not lower)
    if lower == higher:
        return None
    # "Negative" may turn a metric round, as in scikit-learn's neg_log_loss, or name a class, as in f1_negative.
    rest = list(dropwhile(lambda word: word not in NEGATIONS, words(metric.name)))
    if not set(rest) & (_LOWER | _HIGHER | {"score"}) or rest[1:2] == ["class"]:
        return lower
    return not lower if set(rest) & _OFTEN_NEGATED and not in_name & _FRACTIONS else None


def counted_as(metric: Metric, value: float | None) -> float:
    """Return a complete trial's value, or what stands in for an undefined one, or NaN if nothing does."""
    if value is not None and math.isfinite(value):
        return value
    return math.nan if isinstance(metric.undefined, str) else float(metric.undefined)


def monitored(logged: Collection[str], objective: Metric) -> tuple[str | None, int]:
    """Return the name of the reported value that shows how a trial is doing, and its ``sign``.

    That is the objective, under any spelling. Failing that it is a validation metric, and then any other.
    """
    wanted = set(words(objective.name))
    for spelling in (wanted, wanted - set(_VALIDATION)):
        for name in logged:
            if set(words(name)) == spelling:
                return name, sign(objective)
    directed = [name for name in logged if lower_is_better(Metric(name)) is not None and not is_on_test(name)]
    usable = [name for name in directed if not set(words(name)) & _RESOURCES]
    on_validation = [name for name in usable if set(words(name)) & set(_VALIDATION)]
    for name in on_validation + usable:
        return name, sign(Metric(name))
    return None, 1


def named_like_a_fraction(name: str) -> bool:
    return bool(set(words(name)) & _FRACTIONS)


def is_on_test(name: str) -> bool:
    """Tell whether a metric is on test data, as ``test.accuracy``, ``test_accuracy`` and ``eval/accuracy_test`` are."""
    in_name = words(name)
    return "test" in in_name and in_name[0] not in _VALIDATION


def on_test(name: str) -> str:
    """Return the name of a validation metric's test twin."""
    twin, replaced = re.subn(rf"(?<![^\W_])({'|'.join(_VALIDATION)})(?![^\W_])", "test", name, count=1)
    return twin if replaced else f"test.{name}"


def check_margin(margin: float | None) -> None:
    if margin is not None and not (isinstance(margin, int | float) and 0 < margin < math.inf):
        raise InputError(f"The margin must be above 0; got {margin!r}.")


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())
