"""Everything that a study's store has to say, computed apart from how it is shown."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.confirmation.recommendation import Recommendation, recommend
from recem.analysis.health import checks as health
from recem.analysis.health import learning
from recem.analysis.metrics.folds import levelled
from recem.analysis.metrics.measures import Measure, measure_of
from recem.analysis.sensitivity.ranking import Sensitivity, analyse
from recem.analysis.vocabulary import Vocabulary
from recem.config.metrics import Margins, MarginsGiven, monitored, on_test
from recem.config.space import Point, Range, searched_point
from recem.config.study import DEFAULTS_LABEL
from recem.records import pareto_front
from recem.store.folds import is_folded
from recem.store.manifest import Manifest
from recem.store.store import Store

HEALTH_TRIALS = 400
"""The most trials whose epochs the health checks read."""


class Findings:
    """The findings that hold for any study. A kind of workload may add its own in a subclass."""

    vocabulary = Vocabulary()
    repeated_with: tuple[str, ...] = ()
    """The columns that ``command`` reads from a row, beside its seed and threads."""

    def __init__(self, store: Store, margin: MarginsGiven = None, among: Collection[str] | None = None) -> None:
        """Read the store's trials. With ``among``, only the trials with those ids count."""
        margins = Margins.of(margin)
        self.columns = store.manifest.columns
        margins.check_names(self.columns)
        self.store = store
        self.history = store.history
        self.study = store.study.replace(margins=store.study.margins | margins.by_metric)
        if margins.general is not None:
            self.study = self.study.replace(margin=margins.general, margin_given=True)
        self.trials = store.trials()
        if among is not None:
            self.trials = self.trials[self.trials["trial_id"].isin(among)].reset_index(drop=True)
        self._measures: dict[str, Measure] = {}
        self.folds = self.study.folds
        self.complete = self._with_stand_ins(
            self._with_folds_levelled(self.trials[self.trials["status"] == "complete"])
        )
        self.analysed_phases = ["explore", "optimize"] if self.study.goal == "tune" else ["explore"]
        self.explored = self.complete[self.complete["phase"].isin(self.analysed_phases)]
        self.objective = self.measure(self.study.objectives[0])
        self.confirmation = self._latest_confirmation()

    def watched_metrics(self) -> list[str]:
        """Return the validation metrics that are analysed beside the objectives."""
        return []

    def usually_shown(self) -> list[str]:
        """Return the metrics of the confirmation's table, for a study that names none."""
        return []

    def always_shown(self) -> list[str]:
        """Return the metrics without which the confirmation's table would mislead."""
        return []

    def workload_checks(self) -> Iterator[health.Check]:
        return iter(())

    def limits(self) -> list[str]:
        """Return sentences on what the findings do not cover."""
        return []

    def data_warnings(self) -> list[str]:
        return []

    def workload_facts(self) -> dict[str, str]:
        """Return the first rows of the table of what the report rests on."""
        return {}

    def workload_summary(self) -> dict[str, Any]:
        """Return more entries for ``summary.json``. Those under ``provenance`` join the general ones."""
        return {}

    @property
    def title(self) -> str:
        return self.study.name

    @property
    def setting(self) -> str:
        """A phrase for the conditions under which the findings hold."""
        return self.study.name

    @property
    def subject(self) -> str:
        """A phrase for what was studied, as a paper would put it."""
        return self.study.subject

    def command(self, point: Point, trial: Mapping[str, Any] | None = None) -> str:
        """Return the text that trains a configuration. With a row of the trials table, it repeats that trial."""
        config = f"config = {self.study.as_given(self.study.values(point))!r}"
        return config if trial is None else f"{config}  # with trial.seed = {trial['seed']}"

    def train_command(self) -> str:
        """Return the text that trains the recommended configuration."""
        return self.command(self.recommended_point)

    def learning_curves(self, trials: Iterable[str]) -> pd.DataFrame:
        """Return the trials' curves, in the form that ``learning`` describes."""
        return learning.of_reported(self.store.details("epochs", trials), *self.monitor)

    def trial_curves(self, trials: list[str]) -> pd.DataFrame:
        """Return every curve that the trials have, in the form of ``learning_curves``."""
        return self.learning_curves(trials)

    @property
    def monitor(self) -> tuple[str | None, int]:
        """The learning curve that shows how a trial is doing, and 1 if higher is better there."""
        return monitored(self.store.schemas["epochs"].names[2:], self.objective.declaration)

    def point_of(self, trial: Mapping[str, Any]) -> Point:
        """Return the configuration of a row of the trials table."""
        study = self.study
        for confirm_round in self.history.rounds:
            if confirm_round.number == trial["round"] and trial["label"] in confirm_round.configurations:
                return confirm_round.configurations[trial["label"]]
        return study.compare.get(trial["label"], {}) | searched_point(trial, self._ranges)

    @cached_property
    def _ranges(self) -> dict[str, Range]:
        return self.study.ranges

    def values_of(self, label: str, names: Iterable[str] | None = None) -> Point:
        """Return a confirmed configuration's searched settings, or those ``names``, less any without effect there."""
        confirmation = self.confirmation
        values = self.study.values(confirmation.round.configurations[label] if confirmation else {})
        rows = confirmation.of(label) if confirmation and self.study.null_means_idle else pd.DataFrame()
        return {name: values[name] for name in names or self.study.space if rows.empty or rows[name].notna().any()}

    @property
    def reference(self) -> str:
        """The label of the configuration to beat."""
        return self.confirmation.reference if self.confirmation else DEFAULTS_LABEL

    def recommended_settings(self) -> Point:
        return self.study.values(self.recommended_point)

    @property
    def metric_columns(self) -> list[str]:
        return [name for name in self.columns if name not in self.study.facts and name not in self.study.defaults]

    def measure(self, name: str) -> Measure:
        if name not in self._measures:
            values = self.trials.get(name, pd.Series(dtype=float))
            self._measures[name] = measure_of(Manifest(self.study, self.history), name, values, self.store.subjects)
        return self._measures[name]

    def _with_folds_levelled(self, complete: pd.DataFrame) -> pd.DataFrame:
        """Return the complete trials, with the search's validation scores as on a fold of average difficulty.

        Confirm trials are paired by their folds, and keep the scores that were measured.
        """
        if self.folds == 1:
            return complete
        complete = complete.copy()
        searched = complete[complete["phase"] != "confirm"]
        for name in filter(is_folded, self.metric_columns):
            complete.loc[searched.index, name] = levelled(searched[name], searched, self.folds, self.study.metric(name))
        return complete

    def _with_stand_ins(self, complete: pd.DataFrame) -> pd.DataFrame:
        """Return the complete trials, with the declared stand-in where a metric that they must have is undefined.

        Search trials must have the objectives, and confirm trials every metric. Any other gap stays a gap.
        """
        scores = complete[self.metric_columns].astype(float)
        scores = scores.where(np.isfinite(scores))
        is_final = (complete["phase"] == "confirm").to_numpy()
        lacking = scores.isna() & (is_final[:, None] | scores.columns.isin(self.study.objectives))
        for name in scores.columns[lacking.any()]:
            scores.loc[lacking[name], name] = self.measure(name).stand_in
        return complete.drop(columns=scores.columns).join(scores)[complete.columns]

    def _latest_confirmation(self) -> Confirmation | None:
        for confirm_round in reversed(self.history.rounds):
            complete = self.complete[self.complete["round"] == confirm_round.number]
            if len(complete):
                as_measured = self.trials[self.trials["round"] == confirm_round.number]
                searched = self.complete["config_id"][self.complete["phase"] != "confirm"].nunique()
                every_run = self.complete[self.complete["config_id"].isin(complete["config_id"])]
                return Confirmation(self.store, confirm_round, as_measured, complete, self.measure, searched, every_run)
        return None

    @cached_property
    def trials_left(self) -> int:
        done = Counter(self.trials["phase"])
        return sum(max(count - done[phase], 0) for phase, count in self.store.manifest.planned().items())

    @property
    def state(self) -> str:
        if self.trials.empty:
            return "empty"
        if self.complete.empty:
            return "failed"
        return "unfinished" if self.trials_left else "finished"

    @property
    def core_hours(self) -> float:
        return float((self.trials["seconds"] * self.trials["world_size"] * self.trials["threads"]).sum() / 3600)

    @property
    def damaged(self) -> list[str]:
        """The files found so far that cannot be read."""
        base = self.store.folder.location.partition("?")[0]
        return sorted(file.partition("?")[0].removeprefix(f"{base}/") for file in self.store.damaged)

    @cached_property
    def recommendation(self) -> Recommendation | None:
        return recommend(self.confirmation) if self.confirmation else None

    @property
    def recommended(self) -> str:
        return self.recommendation.label if self.recommendation else DEFAULTS_LABEL

    @property
    def recommended_point(self) -> Point:
        return self.confirmation.round.configurations[self.recommended] if self.confirmation else {}

    @cached_property
    def shown_metrics(self) -> list[str]:
        """The objectives, their test twins, and what the study asked for where the trials have it."""
        study = self.study
        names = [*study.objectives, *map(on_test, study.objectives), *self.always_shown()]
        names += study.show or self.usually_shown()
        return [name for name in dict.fromkeys(names) if name in self.columns]

    @cached_property
    def confirmed_measures(self) -> list[Measure]:
        if self.confirmation is None:
            return []
        return [self.measure(name) for name in self.shown_metrics if self.confirmation.complete[name].notna().any()]

    @cached_property
    def sensitivities(self) -> dict[str, Sensitivity]:
        """Each metric's sensitivity, the objectives first, less the metrics that no searched setting can affect."""
        study = self.study
        if not study.searches:
            return {}
        names = dict.fromkeys([*study.objectives, *self.watched_metrics()])
        affected = [name for name in names if study.affects[study.metric(name).stage]]
        return {name: self.sensitivity_of(name) for name in affected}

    def sensitivity_of(self, name: str) -> Sensitivity:
        return self.analyse(*self._explored_values(name), name)

    def _explored_values(self, name: str) -> tuple[pd.DataFrame, pd.Series]:
        """Return the explore trials that bear on a metric, and its values.

        A value is NaN where a trial failed or lacks an objective.
        """
        rows = self.trials[self.trials["phase"].isin(self.analysed_phases) & (self.trials["status"] != "pruned")]
        if self.trials.loc[self.explored.index, name].isna().all():  # stand-ins alone would pass for a flat response
            return rows.iloc[:0], rows[name].iloc[:0]
        values = self.explored[name].reindex(rows.index)
        kept = values.notna() | (rows["status"] != "complete") | (name in self.study.objectives)
        return rows[kept], values[kept]

    def analyse(self, rows: pd.DataFrame, values: pd.Series, name: str, brief: bool = False) -> Sensitivity:
        """Return the sensitivity of a metric from these trials. ``values`` are NaN where a trial failed."""
        space = self.space_of(name)
        rows = without_copies(rows, values, list(space))
        values = values[rows.index].to_numpy(float)
        seeds = rows["seed"].to_numpy()
        criterion = self.measure(name).criterion
        recommended = self.study.values(self.recommended_point) if self.confirmation else None
        rows = rows.set_index("trial_id")
        return analyse(rows, values, space, criterion, seeds=seeds, brief=brief, recommended=recommended)

    def space_of(self, name: str) -> dict[str, Range]:
        """Return the searched settings that can bear on a metric."""
        return {setting: self._ranges[setting] for setting in self.study.affects[self.study.metric(name).stage]}

    @cached_property
    def searched(self) -> pd.DataFrame:
        """A row per configuration of explore and optimize, with its mean objectives, the best first."""
        objectives = self.study.objectives
        groups = self.complete[self.complete["phase"] != "confirm"].groupby("config_id")
        table = groups[objectives].mean().join(groups[list(self.study.space)].first()).dropna(subset=objectives)
        gains = table[objectives].to_numpy(float) * [self.measure(name).sign for name in objectives]
        return table.assign(pareto=pareto_front(gains)).iloc[np.argsort(-gains[:, 0], kind="stable")]

    @property
    def pareto_front(self) -> pd.DataFrame | None:
        """The searched configurations that no other beats on all objectives, if there are several objectives."""
        if len(self.study.objectives) < 2 or self.searched.empty:
            return None
        searched = self.searched.reset_index()
        return searched[searched["pareto"]].drop(columns="pareto")

    @property
    def counts_needed(self) -> dict[str, int] | None:
        """The counts that should settle an inconclusive verdict on the objective, unless they are already planned."""
        sensitivity = self.sensitivities.get(self.objective.name)
        counts = self.history.counts
        if self.complete.empty or not (sensitivity and sensitivity.verdict == "inconclusive" and sensitivity.needed):
            return None
        if sensitivity.seeds_needed:  # the space is a small grid, and further points only repeat its cells
            explore = max(counts.explore, sensitivity.needed)
            seeds = max(math.ceil(sensitivity.needed * sensitivity.seeds_needed / explore), counts.seeds + 1)
            return None if self.state == "unfinished" else {"explore": explore, "seeds": seeds}
        if sensitivity.needed <= counts.explore and self.state == "unfinished":
            return None
        explore = sensitivity.needed if sensitivity.needed > counts.explore else 2 * counts.explore
        return {"explore": explore, "seeds": max(counts.seeds, 2)}

    @cached_property
    def checks(self) -> list[health.Check]:
        checks: list[health.Check] = []
        ran = self.trials[self.trials["status"] != "failed"]
        sensitivity = self.sensitivities.get(self.objective.name)
        if sensitivity:
            checks += health.of_edges(self.objective.name, sensitivity)
        if sensitivity and sensitivity.failures:
            checks.append(health.of_failures(self.objective.name, sensitivity))
        elif len(ran):
            checks.append(health.of_divergence(ran["status"]))
        for name, sensitivity in self.sensitivities.items():
            checks += health.of_fit(name, sensitivity)
        checks += self.workload_checks()
        checks += self._undefined_checks()
        if self.confirmation and self.store.lacks_subjects:
            checks.append(health.LACKS_SUBJECTS)
        if self.confirmation and not self.trials_left:
            checks += health.of_folds(self.folds, self.confirmation.round.seeds)
        checks += health.of_provenance(ran, self.history)
        return checks

    def _undefined_checks(self) -> Iterator[health.Check]:
        measured = self.trials.loc[self.complete.index]
        for name in dict.fromkeys([*self.shown_metrics, *(claim["metric"] for claim in self.study.claims)]):
            is_objective = name in self.study.objectives
            if name in measured and (is_objective or not math.isnan(self.measure(name).stand_in)):
                rows = measured if is_objective else measured[measured["phase"] == "confirm"]
                yield from health.of_undefined(self.measure(name), rows[name], rows["label"])

    @property
    def sampled(self) -> pd.DataFrame:
        """The trials whose epochs the health checks read, indexed by their ids."""
        return (self.explored if len(self.explored) else self.complete).head(HEALTH_TRIALS).set_index("trial_id")

    def representatives(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the trials whose curves are shown, and their labels: confirmed ones, or else the best searched."""
        if self.confirmation is not None:
            labels = list(self.confirmation.round.configurations)
            if not self.study.compare:
                labels = list(dict.fromkeys([self.confirmation.reference, self.recommended]))
            return self.confirmation.complete, labels
        if self.searched.empty:
            return self.complete, []
        best = self.complete[self.complete["config_id"] == self.searched.index[0]]
        return best.assign(label="best searched"), ["best searched"]

    def representative_curves(self) -> pd.DataFrame:
        """Return the learning curves of the ``representatives``, with a ``configuration`` column."""
        return _by_configuration(self.learning_curves, *self.representatives())

    def details(self, table: str, rows: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
        """Return a detail table for some configurations, in their order, with a ``configuration`` column."""
        return _by_configuration(partial(self.store.details, table), rows, labels)


def without_copies(rows: pd.DataFrame, values: pd.Series, settings: list[str]) -> pd.DataFrame:
    """Return one row for each seed and combination of these settings, a scored one if there is any.

    Trials that differ only in later stages share the earlier ones: they are copies, not replicates.
    """
    scored_first = values.isna().sort_values(kind="stable").index
    return rows.loc[scored_first].drop_duplicates([*settings, "seed"]).sort_index()


def _by_configuration(
    read: Callable[[Iterable[str]], pd.DataFrame], rows: pd.DataFrame, labels: list[str]
) -> pd.DataFrame:
    """Read a table for the trials with these labels, in the labels' order, and add each as ``configuration``."""
    label_of = {trial: label for label in labels for trial in rows["trial_id"][rows["label"] == label]}
    table = read(label_of)
    return table.assign(configuration=table["trial_id"].map(label_of))
