"""One call of the user's training function."""

import math
from bdb import BdbQuit
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

from recem.config.metrics import Metric, counted_as, monitored
from recem.config.storable import storage_problem
from recem.errors import some
from recem.files.credentials import without_secrets
from recem.function.returns import Misuse, measured, numbers_in
from recem.records import FUNCTION_STAGE, Outcome, Report
from recem.search.protocols import TrialContext
from recem.search.trials import TrialSpec
from recem.workloads.failures import failure

if TYPE_CHECKING:
    import torch

_MOST_REPORTS = 1_000_000


class _Pruned(BaseException):
    """Ends a pruned trial. It is no ``Exception``, so that the function's ``except Exception`` lets it through."""


class Trial:
    """What a training function is told about its trial, beside its settings. recem makes it.

    Attributes:
        seed: For everything random in training. Python's, NumPy's and torch's global generators start from it.
        final: Whether it is a confirm trial. Only those keep their ``test.*`` metrics.

    Example:
        >>> def train(config, trial):
        ...     model = build(config, seed=trial.seed).to(trial.device)
        ...     for epoch in range(10):
        ...         trial.report(epoch, loss=one_epoch(model))
        ...     return {"val.accuracy": score(model, "val"), "test.accuracy": score(model, "test")}
    """

    def __init__(self, spec: TrialSpec, context: TrialContext, objective: Metric) -> None:
        self.seed: int = spec.seed
        self.final: bool = spec.final
        self._spec = spec
        self._context = context
        self._objective = objective
        self._last_judged = 0
        self._epochs: dict[int, dict[str, float]] = {}
        self._monitor = 0.0
        self._pruned = False

    @property
    def device(self) -> "torch.device":
        """The ``torch.device`` that the trial has been given. Reading it imports torch."""
        import torch

        return torch.device(self._context.slot.device)

    def report(self, epoch: int, **values: float) -> None:
        """Record a point of the learning curves. If the trial is pruned, this call does not return.

        Args:
            epoch: Any whole number that counts the steps of training. Reports with the same number are one step.
            **values: Numbers by name. Pruning goes by the objective if it is among them, and else by a loss.
        """
        if not isinstance(epoch, Integral) or len(self._epochs) >= _MOST_REPORTS:
            raise Misuse(f"trial.report takes a whole number first, at most {_MOST_REPORTS:,} times; got {epoch!r}.")
        if problem := storage_problem(epoch):
            raise Misuse(f"The epoch given to trial.report: {problem}")
        numbers = numbers_in(values, "trial.report was given", self.final, taken=("trial_id", "epoch"))
        self._epochs.setdefault(int(epoch), {}).update(numbers)
        self._context.on_report(Report(FUNCTION_STAGE, int(epoch), numbers))
        name, sign = monitored(self._epochs[int(epoch)], self._objective)
        if name in numbers:
            self._monitor = -sign * numbers[name]
        self._stop_if_behind(numbers)

    def _stop_if_behind(self, numbers: dict[str, float]) -> None:
        rule = self._spec.stop_rule
        if rule is None or not math.isfinite(numbers.get(rule.name, math.nan)):
            return
        _, sign = monitored([rule.name], self._objective)
        last_judged, self._last_judged = self._last_judged, len(self._epochs)
        if rule.stops(last_judged, len(self._epochs), -sign * numbers[rule.name]):
            self._pruned = True
            raise _Pruned


def outcome_of(
    call: Callable[[], Any], trial: Trial, objectives: list[Metric], taken: Collection[str], secrets: Iterable[str]
) -> Outcome:
    """Call the function, and turn what it returns or raises into an outcome.

    ``taken`` are the names that a metric's column cannot have, and ``secrets`` must stay out of an error's text.
    """
    try:
        returned = call()
        outcome = Outcome("pruned") if trial._pruned else _checked_outcome(returned, trial, objectives, taken)
    except _Pruned:
        outcome = Outcome("pruned")
    except Misuse as error:
        outcome = Outcome("failed", without_secrets(str(error), secrets), misused=True)
    except BdbQuit:  # leaving a debugger is no result of the trial
        raise
    except (Exception, SystemExit) as error:
        outcome = failure(error, secrets)
    _add_epochs(trial._epochs, outcome)
    outcome.facts["epochs_run"] = len(trial._epochs)
    return outcome


def _checked_outcome(returned: Any, trial: Trial, objectives: list[Metric], taken: Collection[str]) -> Outcome:
    example = f"{{{objectives[0].name!r}: 0.93}}"
    if isinstance(returned, float) and math.isnan(returned):
        return Outcome("diverged", "the function returned NaN")
    if not isinstance(returned, Mapping):
        raise Misuse(f"The train function must return a dict of metrics, such as {example}; got {returned!r:.80}.")
    outcome = measured(returned, trial.final, taken)
    for objective in objectives:
        if objective.name not in outcome.metrics:
            names = some([repr(name) for name in returned]) or "nothing"
            raise Misuse(f"The train function must return the objective {objective.name!r}; it returned {names}.")
        if math.isnan(counted_as(objective, outcome.metrics[objective.name])):
            return Outcome("diverged", f"{objective.name} is not finite")
    if not math.isfinite(trial._monitor):
        return Outcome("diverged", "the last value given to trial.report is not finite")
    return outcome


def _add_epochs(epochs: dict[int, dict[str, float]], outcome: Outcome) -> None:
    if epochs:
        names = dict.fromkeys(name for values in epochs.values() for name in values)
        columns = {name: [values.get(name) for values in epochs.values()] for name in names}
        outcome.add("epochs", len(epochs), epoch=list(epochs), **columns)
