"""A logistic regression on a trial's own features: the score that a concept model has to be held against."""

import warnings
from collections.abc import Callable

import numpy as np
import torch

from recem.cache.hashing import code_digest, digest
from recem.concept.data.dataset import Split
from recem.concept.evaluation.diagnosis import Diagnosis
from recem.concept.metrics.declarations import MOST_CLASSES_FOR_AUC
from recem.concept.settings import Settings
from recem.concept.training.checkpoints import TensorFile
from recem.concept.training.inputs import Inputs
from recem.concept.training.loop import Context

_INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
_MOST_ITERATIONS = 100
_MOST_LOGITS = 10_000_000
"""The most training samples times classes. More samples are thinned at random."""
_NEVER = -100.0
"""The logit of a class that training lacks."""


class Floor:
    """A fitted regression, with (M, F) weights and (M,) biases. Like the model's, its thresholds are validation's."""

    def __init__(self, inputs: Inputs, positive: int | None, weights: torch.Tensor, biases: torch.Tensor) -> None:
        self._splits = inputs.splits
        self._positive = positive
        self._weights = weights
        self._biases = biases
        self._validation = self._diagnosis("val", thresholds=None)

    def on(self, split: str) -> Diagnosis:
        return self._validation if split == "val" else self._diagnosis(split, self._validation.thresholds)

    def _diagnosis(self, split: str, thresholds: np.ndarray | None) -> Diagnosis:
        samples = self._splits[split]
        log_chances = _log_chances(samples, self._weights, self._biases).numpy()
        return Diagnosis(samples.labels, log_chances, self._positive, thresholds)


def fit_floor(inputs: Inputs, settings: Settings, context: Context) -> TensorFile | None:
    """Return the regression's weights, which all trials on these inputs share through the cache.

    It weights the classes if the trial does. There is none for a fine-tuned backbone, whose features are not fixed.
    """
    classes = len(inputs.description["classes"])
    if inputs.backbone is not None or classes > MOST_CLASSES_FOR_AUC:
        return None
    is_balanced = settings.model.class_weights == "balanced"
    code = code_digest("concept/evaluation/floor.py", "concept/data", "concept/training/inputs.py")
    key = f"floor-{digest(inputs.key, is_balanced, code)}"
    if not (stored := context.reserve(key)):
        weights, biases = _fitted(inputs.splits["train"], inputs.splits["val"], classes, is_balanced, context.on_step)
        stored = TensorFile({"floor": {"weights": weights, "biases": biases}}, {})
        context.keep(key, stored)
    return stored


def _fitted(
    train: Split, validation: Split, classes: int, is_balanced: bool, on_step: Callable[[], None]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Lighten the L2 penalty for as long as the validation loss falls."""
    from sklearn.exceptions import ConvergenceWarning  # search trials are spared the second that this takes
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    if len(train) * classes > _MOST_LOGITS:
        train = train.take(np.random.default_rng(0).permutation(len(train))[: _MOST_LOGITS // classes])
    trained = np.unique(train.labels)
    weights = torch.zeros(classes, np.shape(train.inputs)[1])
    biases = torch.full((classes,), _NEVER)
    biases[trained] = 0
    if len(trained) == 1:
        return weights, biases
    fitted_rows = trained[1:] if len(trained) == 2 else trained  # of two classes, the first keeps a logit of 0
    regression = LogisticRegression(
        class_weight="balanced" if is_balanced else None, max_iter=_MOST_ITERATIONS, warm_start=True
    )
    best, least_loss = (weights.clone(), biases.clone()), np.inf
    with threadpool_limits(1), warnings.catch_warnings():  # one thread, since the cached fit serves any trial
        warnings.simplefilter("ignore", ConvergenceWarning)
        for inverse_penalty in _INVERSE_PENALTIES:
            regression.set_params(C=inverse_penalty).fit(train.inputs, train.labels)
            on_step()
            weights[fitted_rows] = torch.tensor(regression.coef_, dtype=torch.float32)
            biases[fitted_rows] = torch.tensor(regression.intercept_, dtype=torch.float32)
            loss = _loss(validation, weights, biases, is_balanced)
            if not loss < least_loss:
                break
            best, least_loss = (weights.clone(), biases.clone()), loss
    return best


def _log_chances(split: Split, weights: torch.Tensor, biases: torch.Tensor) -> torch.Tensor:
    return (torch.tensor(np.asarray(split.inputs) @ weights.numpy().T) + biases).log_softmax(1)


def _loss(split: Split, weights: torch.Tensor, biases: torch.Tensor, is_balanced: bool) -> float:
    losses = -_log_chances(split, weights, biases).numpy()[np.arange(len(split)), split.labels]
    return float(np.average(losses, weights=1 / np.bincount(split.labels)[split.labels] if is_balanced else None))
