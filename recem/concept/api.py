"""Training one configuration of a concept model, without a study."""

import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import torch

from recem.cache.disk import cache_root
from recem.concept.analysis.symptoms import warnings_of_trial
from recem.concept.data.dataset import Dataset
from recem.concept.inference.export import check_target, write_model
from recem.concept.inference.predictor import Model, load
from recem.concept.training.configuration import chosen_values, resolve
from recem.concept.workload.runner import CodeKeys, registered_code
from recem.concept.workload.trial import local_trial, read_folds
from recem.config.options import Assignments, assignments
from recem.config.space import Point
from recem.errors import InputError, TrainingFailed, listed
from recem.records import Outcome
from recem.runtime.isolation import process_preserved
from recem.runtime.terminal import to_stderr
from recem.runtime.throttle import occasionally
from recem.user_code.fingerprint import UserCode

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass
class TrainResult:
    """The result of ``recem.train``.

    Attributes:
        metrics: By name, such as ``test.task_accuracy``.
        settings: Every setting, as it was used.
        seed: The training seed.
        epochs: Learning curves: a row per stage and epoch.
        curves: Intervention curves: a row per split and step, with and without the realigner.
        warnings: Signs that the training went wrong.

    Example:
        >>> result = recem.train(set={"model.kind": "cem"})  # doctest: +SKIP
        >>> result.model.predict("digit.png")  # doctest: +SKIP
    """

    metrics: dict[str, float]
    settings: Point = field(repr=False)
    seed: int
    epochs: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)
    warnings: list[str]
    _weights: bytes = field(repr=False)

    @property
    def trials(self) -> pd.DataFrame:
        """The training's seed, settings and metrics as one row."""
        return pd.DataFrame([{"seed": self.seed, **self.settings, **self.metrics}])

    @cached_property
    def model(self) -> Model:
        """The trained model, ready to predict and to take corrections."""
        with tempfile.TemporaryDirectory(prefix="recem-") as folder:
            self.export(folder)
            return load(folder)

    @cached_property
    def figures(self) -> "dict[str, matplotlib.figure.Figure]":
        """The figures by name. ``curves`` has the intervention curves on the test split."""
        from recem.report.document import Figure
        from recem.report.figures.drawing import draw

        curves = self.curves[self.curves["split"] == "test"]
        labelled = curves.assign(configuration=curves["realigned"].map({False: "not realigned", True: "realigned"}))
        return {"curves": draw(Figure("curves", "", labelled, chart="recem.concept.report.figures:overlaid_curves"))}

    def export(self, out: str | Path) -> None:
        """Write the model for ``recem.load`` and ``recem predict``.

        Args:
            out: A folder.
        """
        check_target(Path(out))
        write_model(self._weights, {"trial": self.metrics, "seed": self.seed}, Path(out))

    def _repr_html_(self) -> str:
        by_split: dict[str, dict[str, float]] = {}
        for name, value in self.metrics.items():
            split, _, bare = name.partition(".")
            by_split.setdefault(split, {})[bare] = value
        return pd.DataFrame(by_split).to_html(float_format="{:.4f}".format, na_rep="")


def train(
    *,
    dataset: str | None = None,
    data: str | Path | None = None,
    set: Assignments | None = None,
    preset: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    threads: int | None = None,
) -> TrainResult:
    """Train one configuration of a concept model in this process, as ``recem train`` does.

    Args:
        dataset: By default ``digits``.
        data: The data set's folder, or the table.
        set: Settings by name.
        preset: ``"paper"`` for the papers' backbone, optimizer and epochs.
        seed: The training seed.
        out: A folder to export the model to.
        threads: By default 1, as in a study; every core when fine-tuning.

    Raises:
        InputError: For a mistake in the input.
        TrainingFailed: If the training fails or diverges.

    Example:
        >>> train(set={"model.kind": "cem", "train.lr": 0.003}).metrics["test.task_accuracy"]  # doctest: +SKIP
    """
    if not isinstance(seed, int) or seed < 0 or (threads is not None and threads < 1):
        raise InputError(f"seed is a whole number from 0, and threads one from 1; got {seed!r} and {threads!r}.")
    gpus = [0] if torch.cuda.is_available() and torch.cuda.is_initialized() else []
    with process_preserved(), torch.random.fork_rng(devices=gpus, device_type="cuda"):
        if out is not None:
            check_target(Path(out))
        loaded, settings = read_dataset(dataset, data, set, preset)
        for note in loaded.notes:
            to_stderr(note)
        code = CodeKeys.of(UserCode(registered_code())).for_trial(resolve(settings, loaded.defaults))
        trial = local_trial(loaded, settings, seed, threads, to_stderr, code)
        log_progress = occasionally(to_stderr)
        for epoch in trial.steps():
            if not epoch.is_stored:
                log_progress(epoch.describe())
        outcome = trial.outcome()
    if trial.context.cached:
        to_stderr(f"Taken from the cache in {cache_root() / 'stages'}: the trained {listed(trial.context.cached)}.")
    if outcome.model is None:
        raise TrainingFailed(outcome.status, outcome.error)
    if positive := next((part["label"][0] for part in outcome.tables.get("calibration", ())), None):
        to_stderr(f"The threshold, the sensitivity and the specificity are those of finding {positive!r}.")
    row = trial.settings.flat() | outcome.metrics | outcome.facts
    samples = len(trial.inputs.splits["val"])
    warnings = warnings_of_trial(row, trial.context.history, len(loaded.classes), samples, loaded.balance.is_unequal)
    if loaded.balance.is_unequal and trial.settings.model.class_weights == "none":
        warnings.insert(0, loaded.balance.warning)
    for warning in warnings:
        to_stderr(f"Warning: {warning}")
    result = TrainResult(
        metrics=outcome.metrics,
        settings=trial.settings.flat(),
        seed=seed,
        epochs=_table(outcome, "epochs"),
        curves=_table(outcome, "curves"),
        warnings=warnings,
        _weights=outcome.model,
    )
    if out is not None:
        result.export(out)
    return result


def read_dataset(
    name: str | None, path: str | Path | None, fixed: Assignments | None, preset: str | None
) -> tuple[Dataset, Point]:
    """Read a data set and print its warnings. Return it with the settings that were chosen."""
    name = name or "digits"
    chosen = chosen_values(name, preset, assignments(fixed, "--set"))
    dataset = read_folds(name, path, chosen).dataset
    for warning in dataset.warnings:
        to_stderr(f"Warning: {warning}")
    return dataset, chosen


def _table(outcome: Outcome, name: str) -> pd.DataFrame:
    return pd.concat(map(pd.DataFrame, outcome.tables[name]), ignore_index=True)
