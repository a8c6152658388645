"""What a study of concept models has to say beyond any other: curves, concepts, embeddings and their checks."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.findings import HEALTH_TRIALS, Findings
from recem.analysis.health import checks, learning
from recem.analysis.metrics.folds import levelled
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.surrogate.fit import MOST_CONFIGURATIONS
from recem.concept.analysis import description, symptoms
from recem.concept.analysis import health as concept_health
from recem.concept.analysis.diagnosis import BesideFloor, pooled_calibration, scores_beside_floor
from recem.concept.declaration import ConceptDeclaration
from recem.concept.metrics.declarations import CLASS_SCORES
from recem.concept.report.labels import VOCABULARY
from recem.config.space import Point, spell
from recem.errors import counted

_SHARES_OF_CURVE = (0, 0.15, 0.35, 0.6, 1)
_CURVE_COLUMNS = ["accuracy", "loss", "weighted_loss", "worst_error"]
_VALIDATION_LOSS = "validation loss"


class ConceptFindings(Findings):
    study: ConceptDeclaration
    vocabulary = VOCABULARY
    repeated_with = ("backbone.finetune",)

    @property
    def title(self) -> str:
        return f"{self.study.name} on {self.study.data.name}"

    @property
    def subject(self) -> str:
        return description.subject(self.study, self.trials)

    def data_warnings(self) -> list[str]:
        return self.study.data.warnings

    def workload_facts(self) -> dict[str, str]:
        return description.facts(self.study, self.trials)

    def workload_summary(self) -> dict[str, Any]:
        data = self.study.data.model_dump(exclude_unset=True)
        summary = {"provenance": {"data": data}, "along_curve": self.along_curve_rows}
        if self.beside_floor:
            scores = list(map(asdict, self.beside_floor))
            calibration = self.calibration().to_dict("records")
            summary["diagnosis"] = {"positive_class": self.positive_class, "scores": scores, "calibration": calibration}
        return summary

    def recommended_settings(self) -> Point:
        return self.study.chosen(self.recommended_point)

    @property
    def has_unequal_classes(self) -> bool:
        balance = self.study.data.balance
        return balance is not None and balance.is_unequal

    def watched_metrics(self) -> list[str]:
        task_metric = "val.balanced_accuracy" if self.has_unequal_classes else "val.task_accuracy"
        return [task_metric, "val.concept_accuracy", "val.intervention_loss"]

    def usually_shown(self) -> list[str]:
        return ["test.task_accuracy", "test.concept_accuracy"]

    def always_shown(self) -> list[str]:
        return ["test.balanced_accuracy"] if self.has_unequal_classes else []

    @property
    def curve_score(self) -> str:
        """The column of the intervention curves that says how good the classes are."""
        if "classes" not in self.store.schemas:
            return "accuracy"
        for name in CLASS_SCORES:
            if self.objective.name.endswith(f"intervention_{name}"):
                return name
        is_by_class = self.has_unequal_classes or self.objective.name.endswith(CLASS_SCORES)
        return "balanced_accuracy" if is_by_class else "accuracy"

    @property
    def setting(self) -> str:
        return description.setting(self.study, self.trials)

    def limits(self) -> list[str]:
        study = self.study
        limits = []
        is_frozen = description.backbone_training(study, self.trials) == "frozen"
        if is_frozen and (study.claims or self.trials["loss.disentangle"].notna().any()):
            limits.append(
                "The features are frozen, so RECEM's losses cannot reshape them. The papers fine-tune their backbone: "
                "nothing here can refute a claim about that setting."
            )
        if self.sensitivities and study.shares_base:
            bases = math.ceil(self.history.counts.seeds / self.folds) * self.folds
            limits.append(
                f"The explored configurations share {counted(bases, 'base model')}, one per seed. "
                "The ranking holds for those; only the confirmation is on new ones."
            )
        return limits

    def command(self, point: Point, trial: Mapping[str, Any] | None = None) -> str:
        words = list(self.study.train_command)
        for name, value in sorted(self.study.spelled_out(point).items()):
            if not name.startswith("metrics."):
                words += ["--set", f"{name}={spell(value)}"]
        if trial is not None:
            words += ["--seed", str(trial["seed"])]
            if trial["backbone.finetune"] and trial["threads"] >= 1:  # a trial that was lost has no count of threads
                words += ["--threads", f"{trial['threads']:.0f}"]
        return shlex.join(words)

    def train_command(self) -> str:
        """Return the command that repeats the recommended configuration's first trial."""
        rows = self.confirmation.of(self.recommended) if self.confirmation else pd.DataFrame()
        return self.command(self.recommended_point, {**rows.iloc[0], "seed": rows.index[0]} if len(rows) else None)

    @property
    def monitor(self) -> tuple[str | None, int]:
        return _VALIDATION_LOSS, -1

    def learning_curves(self, trials: Iterable[str]) -> pd.DataFrame:
        epochs = self.store.details("epochs", trials)
        return learning.long_form(epochs, {"monitor": _VALIDATION_LOSS, "loss_total": "training loss"})

    def trial_curves(self, trials: list[str]) -> pd.DataFrame:
        curves = self.store.details("curves", trials).query("split == 'val'").sort_values("realigned", kind="stable")
        final = curves.drop_duplicates(["trial_id", "step"], keep="last")
        steps = final.assign(stage=learning.CORRECTIONS, epoch=final["step"], kept=False)
        corrected = learning.long_form(steps, {self.curve_score: f"validation {self.curve_score.replace('_', ' ')}"})
        return pd.concat([self.learning_curves(trials), corrected], ignore_index=True)

    def workload_checks(self) -> Iterator[checks.Check]:
        yield from concept_health.of_class_balance(self.study)
        sampled = self.sampled
        epochs = self.store.details("epochs", sampled.index)
        yield from concept_health.of_training(epochs, sampled["label"])
        yield from concept_health.of_kept_epochs(self.study, sampled, epochs)
        yield from self._symptoms(epochs)
        if len(self.explored) and not self.study.tune_each:
            yield from concept_health.of_pruning(self.study, sampled, epochs, self.objective)

    def _symptoms(self, sampled_epochs: pd.DataFrame) -> Iterator[checks.Check]:
        # The confirmed trials' epochs are read too, since the recommendation rests on them.
        confirmed = self.complete["trial_id"][self.complete["phase"] == "confirm"]
        unread = confirmed[~confirmed.isin(sampled_epochs["trial_id"])].tail(HEALTH_TRIALS)
        epochs = pd.concat([sampled_epochs, self.store.details("epochs", unread)], ignore_index=True)
        data = self.study.data
        rows = self.confirmation.complete if self.confirmation else self.complete.iloc[:0]
        claimed = [claim[side] for claim in self.study.claims for side in ("better", "worse")]
        labels = [self.recommended, *claimed, *(self.study.compare if self.study.tune_each else ())]
        answer_trials = [rows.index[rows["label"] == label] for label in labels]
        measured = self.trials.loc[self.complete.index]  # each trial is judged on its own fold
        samples = data.splits["val"]
        return symptoms.of_study(measured, epochs, data.classes, samples, answer_trials, self.has_unequal_classes)

    @cached_property
    def along_curve(self) -> dict[int, Sensitivity]:
        """The sensitivity of the validation ``curve_score`` after a few numbers of corrections."""
        sensitivity = self.sensitivities.get(self.objective.name)
        if sensitivity is None or not sensitivity.indices:
            return {}
        rows = self.explored[self.explored["config_id"].isin(self.explored["config_id"].unique()[:MOST_CONFIGURATIONS])]
        curves = self.store.details("curves", rows["trial_id"]).query("split == 'val'").sort_values("realigned")
        accuracy = curves.groupby(["trial_id", "step"])[self.curve_score].last().unstack().dropna(axis=1)
        steps = np.unique((np.array(_SHARES_OF_CURVE) * (accuracy.shape[1] - 1)).round()).astype(int)
        is_plain = self.curve_score == "accuracy"
        unrealigned = "val.corrected_accuracy" if is_plain else "val.plain_intervention_balanced_accuracy"
        by_step = {}
        for step in steps[np.isin(steps, accuracy.columns)]:
            # With every group corrected, the realigner has nothing left to do.
            last = step == accuracy.columns[-1] and "intervention.error" not in self.study.space
            name = unrealigned if last else f"val.intervention_{self.curve_score}"
            if self.study.affects[self.study.metric(name).stage]:
                values = rows["trial_id"].map(accuracy[step]).dropna()
                values = levelled(values, rows, self.folds, self.study.metric(name))
                by_step[int(step)] = self.analyse(rows, values, name, brief=True)
        return by_step

    @property
    def along_curve_rows(self) -> list[dict[str, object]]:
        return [
            {"corrections": step, "setting": name, "deviation": index.deviation}
            | {"total": index.total, "total_low": index.total_low, "total_high": index.total_high}
            for step, sensitivity in self.along_curve.items()
            if sensitivity.verdict == "ranked"
            for name, index in sensitivity.indices.items()
        ]

    @property
    def curve_split(self) -> str:
        return "test" if self.confirmation else "val"

    def mean_curves(self) -> pd.DataFrame:
        """Return the representative configurations' intervention curves: the mean, least and most over seeds."""
        curves = self.details("curves", *self.representatives())
        curves = curves[curves["split"] == self.curve_split]
        groups = curves.groupby(["configuration", "realigned", "step"], sort=False)
        table = groups[list(dict.fromkeys([self.curve_score, *_CURVE_COLUMNS]))].agg(["mean", "min", "max"])
        names = [name if how == "mean" else f"{name}_{how}" for name, how in table.columns]
        return table.set_axis(names, axis=1).reset_index()

    def policies(self) -> dict[str, str]:
        """Return the intervention policy of each representative configuration."""
        rows, labels = self.representatives()
        policies = rows.groupby("label")["intervention.policy"].first()
        return {label: policies[label] for label in labels if label in policies}

    def realignment_gain(self) -> dict[str, tuple[float, float]]:
        """Return the recommended configuration's test scores without and with its realigner, if it has one."""
        rows = self.confirmation.of(self.recommended) if self.confirmation else pd.DataFrame()
        if rows.empty or rows["realigner.kind"].iloc[0] == "none":
            return {}
        score = "accuracy" if self.curve_score == "accuracy" else "balanced_accuracy"
        names = (f"intervention_{score}", "intervention_loss")
        return {f"test.{name}": (rows[f"test.plain_{name}"].mean(), rows[f"test.{name}"].mean()) for name in names}

    def _confirmed(self, table: str, labels: list[str] | None = None, one_seed: bool = False) -> pd.DataFrame:
        assert self.confirmation is not None
        rows = self.confirmation.complete
        labels = labels or list(self.confirmation.round.configurations)
        return self.details(table, rows.drop_duplicates("label") if one_seed else rows, labels)

    def concept_scores(self) -> pd.DataFrame:
        """Return the recommended configuration's test scores for each concept, as means over seeds."""
        concepts = self._recommended_on_test("concepts")
        return concepts.groupby("concept", sort=False)[["accuracy", "auc", "f1"]].mean().reset_index()

    def class_scores(self) -> pd.DataFrame:
        """Return the recommended configuration's test scores by class before any correction, as means over seeds."""
        scores = self._recommended_on_test("classes")
        columns = ["samples", "recall", "precision", "f1", "auc"]
        if "threshold" in scores and self.study.data.classes > 2:  # two classes have one, among the diagnostic scores
            columns += ["threshold", "sensitivity", "specificity"]
        return scores.groupby("label", sort=False)[columns].mean().reset_index() if len(scores) else scores

    @cached_property
    def beside_floor(self) -> list[BesideFloor]:
        """The recommended configuration's diagnostic scores, each beside the logistic regression's."""
        return scores_beside_floor(self.study, self.confirmation, self.recommended) if self.confirmation else []

    def calibration(self) -> pd.DataFrame:
        """Return the test calibration curves of the recommended configuration and of the logistic regression."""
        curves = self._recommended_on_test("calibration")
        return pooled_calibration(curves) if len(curves) else pd.DataFrame()

    @cached_property
    def positive_class(self) -> str | None:
        """The class that sensitivity is about, if there are two."""
        return next(iter(self._recommended_on_test("calibration").get("label", pd.Series()).dropna()), None)

    def confusions(self) -> pd.DataFrame:
        """Return, for each true ``label`` and ``predicted`` one, the samples and their share of the true class."""
        pairs = self._recommended_on_test("confusions")
        if pairs.empty:
            return pairs
        samples = pairs.groupby(["label", "predicted"], sort=False)["samples"].sum() / pairs["trial_id"].nunique()
        table = samples.reset_index()
        return table.assign(share=table["samples"] / table.groupby("label")["samples"].transform("sum"))

    def _recommended_on_test(self, table: str) -> pd.DataFrame:
        if table not in self.store.schemas:
            return pd.DataFrame()
        return self._confirmed(table, [self.recommended]).query("split == 'test'")

    def similarity_histograms(self) -> pd.DataFrame:
        rows = self._confirmed("similarities")
        across_backgrounds = rows["split"].str.startswith("test") & (rows["across"] == "background")
        rows = rows[(rows["split"] == "test") | across_backgrounds]
        if rows.empty:
            return rows
        edges = np.linspace(-1, 1, len(rows["shares"].iloc[0]) + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        long = rows.explode("shares").assign(cosine=np.tile(centres, len(rows))).astype({"shares": float})
        groups = long.groupby(["across", "split", "configuration", "cosine"], sort=False)
        return groups["shares"].mean().reset_index(name="share")

    def heatmaps(self) -> pd.DataFrame:
        return self._confirmed("heatmaps", one_seed=True)

    def beside_published(self) -> pd.DataFrame:
        """Return the published figures of the confirmed configurations, each with ``ours``."""
        confirmation = self.confirmation
        return pd.DataFrame(
            row | {"ours": confirmation.of(row["configuration"])[row["metric"]].mean()}
            for row in self.study.published
            if confirmation and row["configuration"] in confirmation.labels and row["metric"] in self.columns
        )
