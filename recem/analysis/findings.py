"""Everything that a study's store has to say, computed apart from how it is shown."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recem.analysis import health, symptoms
from recem.analysis.confirmation import Confirmation
from recem.analysis.sensitivity import MOST_CONFIGURATIONS, Sensitivity, analyse
from recem.records import metric, pareto_front
from recem.store.store import Store

_ALWAYS = ("val.task_accuracy", "val.concept_accuracy", "val.intervention_loss")
_HEALTH_TRIALS = 400


@dataclass
class Findings:
    store: Store
    margin: float

    def __post_init__(self) -> None:
        self.study, self.trials = self.store.study, self.store.trials()
        self.objective = self.study.objectives[0]
        self.complete = self.trials[self.trials["status"] == "complete"]
        self.explored = self.complete[self.complete["phase"] == "explore"]
        self.confirmation = Confirmation.latest(self.store, self.trials)

    @cached_property
    def sensitivities(self) -> dict[str, Sensitivity]:
        """The objectives first. A metric that no searched setting can affect is left out."""
        study = self.study
        if study.tune_each or not study.space:
            return {}
        names = [n for n in dict.fromkeys([*study.objectives, *_ALWAYS]) if study.affects[metric(n).stage]]
        return {name: self._analyse(self.explored, self.explored[name], name) for name in names}

    def _analyse(self, rows: pd.DataFrame, values: pd.Series, name: str, brief: bool = False) -> Sensitivity:
        space = {setting: self.study.ranges[setting] for setting in self.study.affects[metric(name).stage]}
        # Trials that differ only in later stages share this stage: they are copies, not replicates.
        rows = rows[values.notna()].drop_duplicates([*space, "seed"])
        options = {"margin": self.margin, "minimize": metric(name).minimize, "seeds": rows["seed"].to_numpy()}
        return analyse(rows, values[rows.index].to_numpy(float), space, brief=brief, **options)

    @cached_property
    def along_curve(self) -> dict[int, Sensitivity]:
        """The sensitivity of validation accuracy after a few numbers of corrections."""
        first = self.sensitivities.get(self.objective)
        if first is None or not first.indices:
            return {}
        rows = self.explored[self.explored["config_id"].isin(self.explored["config_id"].unique()[:MOST_CONFIGURATIONS])]
        curves = self.store.details("curves", rows["trial_id"]).query("split == 'val'").sort_values("realigned")
        accuracy = curves.groupby(["trial_id", "step"])["accuracy"].last().unstack().dropna(axis=1)
        steps = np.unique((np.array([0, 0.15, 0.35, 0.6, 1]) * (accuracy.shape[1] - 1)).round()).astype(int)
        found = {}
        for step in steps[np.isin(steps, accuracy.columns)]:
            # With every group corrected, the realigner has nothing left to do.
            last = step == accuracy.columns[-1] and "intervention.error" not in self.study.space
            name = "val.corrected_accuracy" if last else "val.intervention_accuracy"
            if self.study.affects[metric(name).stage]:
                found[int(step)] = self._analyse(rows, rows["trial_id"].map(accuracy[step]), name, brief=True)
        return found

    @cached_property
    def searched(self) -> pd.DataFrame:
        """A row per configuration of explore and optimize, with its mean objectives, the best first."""
        objectives = self.study.objectives
        groups = self.complete[self.complete["phase"] != "confirm"].groupby("config_id")
        table = groups[objectives].mean().join(groups[list(self.study.space)].first()).dropna(subset=objectives)
        gains = table[objectives].to_numpy(float) * [metric(name).sign for name in objectives]
        return table.assign(pareto=pareto_front(gains)).iloc[np.argsort(-gains[:, 0], kind="stable")]

    @cached_property
    def checks(self) -> list[health.Check]:
        found: list[health.Check] = []
        study = self.study
        if sensitivity := self.sensitivities.get(self.objective):
            found += health.of_edges(sensitivity)
        ran = self.trials[self.trials["status"] != "failed"]
        if len(ran):
            found += health.of_divergence(ran, (ran["status"] == "diverged").to_numpy(), study.ranges)
        for name, sensitivity in self.sensitivities.items():
            found += health.of_fit(name, sensitivity)
        sampled = (self.explored if len(self.explored) else self.complete).head(_HEALTH_TRIALS)
        epochs = self.store.details("epochs", sampled["trial_id"])
        found += health.of_training(epochs, sampled.set_index("trial_id")["label"])
        found += self._kept_epochs(epochs, sampled.set_index("trial_id"))
        found += self._symptoms(epochs)
        if len(self.explored) and not study.tune_each:
            columns = ["trial_id", "train.epochs", self.objective]
            found += health.of_pruning(epochs, sampled[columns], self.objective, metric(self.objective).minimize)
        return found

    def _kept_epochs(self, epochs: pd.DataFrame, trials: pd.DataFrame) -> list[health.Check]:
        if "train.keep" not in trials:  # the study is older than the setting
            return list(health.of_warm_up(epochs))
        waited = epochs["trial_id"].map(trials["train.keep"]) == "after_warmup"
        return [*health.of_warm_up(epochs[waited]), *health.of_early_keep(epochs[~waited], trials["beta.max"])]

    def _symptoms(self, sampled_epochs: pd.DataFrame) -> list[health.Check]:
        """The confirmed trials' epochs are read too, since the recommendation rests on them."""
        confirmed = self.complete["trial_id"][self.complete["phase"] == "confirm"]
        unread = confirmed[~confirmed.isin(sampled_epochs["trial_id"])].tail(_HEALTH_TRIALS)
        epochs = pd.concat([sampled_epochs, self.store.details("epochs", unread)], ignore_index=True)
        data = self.study.data
        return list(symptoms.of_study(self.complete, epochs, data.classes, data.splits["val"]))
