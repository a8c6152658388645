"""Whether validation folds choose better than one split, and whether the intervals cover the truth.

    python benchmarks/folds.py --patients 60 --simulations 200

Each simulation draws a table of patients, and compares two settings in a real study, once on one split and once on
five folds. recem reads the table, splits it, plans the seeds, recommends and gives the intervals. Only the model is a
stand-in: a nearest-centroid classifier, whose accuracy on new patients is known exactly.
"""

import argparse
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import stats

from recem import Study
from recem.analysis.findings import Findings
from recem.api.workloads import resolve_study
from recem.config.options import RunOptions
from recem.execution.local import LocalExecutor
from recem.records import Outcome
from recem.search.driver import run_study

SIGNAL = np.array([0.45] * 4 + [0.0] * 2)
"""How far each feature's mean lies from 0, up for the ill and down for the healthy."""
PATIENT_SHARE = 0.6
"""The share of a feature's variance that all of a patient's rows have in common."""
SETTINGS = {"better": [0, 1, 2, 3], "worse": [0, 1, 4, 5]}
"""The features that each setting reads. The worse one has noise in place of two that tell."""
SEED_NOISE = 0.15
SEEDS = (5, 10)
QUIET = SimpleNamespace(notify=lambda text: None, progress=lambda summary: None)


def draw_patients(count, rng):
    """Return the patient, class and features of each row. A patient has one class, and one to eight rows."""
    patient = np.repeat(np.arange(count), rng.integers(1, 9, count))
    ill = patient % 2
    shared = rng.normal(0, PATIENT_SHARE**0.5, (count, len(SIGNAL)))[patient]
    own = rng.normal(0, (1 - PATIENT_SHARE) ** 0.5, shared.shape)
    return patient, ill, (2 * ill[:, None] - 1) * SIGNAL + shared + own


def write_patients(file, count, rng):
    patient, ill, features = draw_patients(count, rng)
    table = pd.DataFrame(features.round(5)).add_prefix("feature_")
    table.assign(patient=patient, label=ill, sign=rng.integers(2, size=len(ill))).to_csv(file, index=False)


def fit(features, labels, setting, rng):
    """Return the weights and the bias of a nearest-centroid classifier, which its seed disturbs."""
    healthy, ill = (features[labels == label].mean(0) for label in (0, 1))
    weights = (ill - healthy + rng.normal(0, SEED_NOISE, len(SIGNAL))) * np.isin(range(len(SIGNAL)), SETTINGS[setting])
    return weights, -weights @ (healthy + ill) / 2


def true_accuracy(weights, bias):
    return stats.norm.cdf((weights @ SIGNAL + np.array([bias, -bias])) / np.linalg.norm(weights)).mean()


@cache
def expected_accuracy(setting, patients):
    """Return a setting's mean accuracy over new training sets of so many patients."""
    rng = np.random.default_rng(0)
    training_sets = (draw_patients(patients, rng) for _ in range(1000))
    return np.mean([true_accuracy(*fit(features, ill, setting, rng)) for _, ill, features in training_sets])


def run_trial(spec, dataset, context):
    train = dataset.splits["train"]
    rng = np.random.default_rng([spec.seed, len(spec.label), int(dataset.fingerprint[:8], 16)])
    weights, bias = fit(train.inputs, train.labels, spec.label, rng)
    outcome = Outcome(metrics={"truth": true_accuracy(weights, bias)})
    for name in ("val", "test"):
        split = dataset.splits[name]
        right = ((split.inputs @ weights + bias > 0) == split.labels).astype(float)
        outcome.metrics[f"{name}.task_accuracy"] = right.mean()
        outcome.add("samples", len(right), split=name, sample=np.arange(len(right)), task_accuracy=right)
    return outcome


def compare_settings(table, out, folds, order):
    compare = {label: {"train.epochs": 1 + place} for place, label in enumerate(order)}
    fixed = {"data.subject": "patient", "data.folds": folds}
    study = Study("folds", compare=compare, fixed=fixed, objective="val.task_accuracy", seeds=max(SEEDS))
    options = RunOptions(["recem", "run", "folds"], out=str(out), dataset="table", data=str(table), gpus=0)
    resolved = resolve_study(study, options, QUIET.notify)
    workload = resolved.workload
    workload.runner = lambda manifest: SimpleNamespace(run=run_trial)
    workload.inputs = lambda spec: workload.folds.of_seed(spec.seed)
    return run_study(resolved, QUIET, lambda: nullcontext(LocalExecutor(options, QUIET)))


def judge(findings, trained_on):
    """Return whether a study's choices are right, and whether its intervals cover the truth."""
    confirmation = findings.confirmation
    of_models = {label: confirmation.of(label)["truth"].mean() for label in SETTINGS}
    of_settings = {label: expected_accuracy(label, trained_on) for label in SETTINGS}
    on_validation = confirmation.between("better", "worse", "val.task_accuracy")
    on_test = confirmation.between("better", "worse", "test.task_accuracy")
    accuracy = confirmation.level(findings.recommended, "test.task_accuracy")

    def covers(interval, truth):
        return interval.low <= truth <= interval.high

    return {
        "the better setting leads on validation": (1 + np.sign(on_validation.mean)) / 2,
        "the better setting is recommended": findings.recommended == "better",
        "test accuracy: covers the models'": covers(accuracy, of_models[findings.recommended]),
        "test accuracy: covers the setting's": covers(accuracy, of_settings[findings.recommended]),
        "test difference: covers the models'": covers(on_test, of_models["better"] - of_models["worse"]),
        "test difference: covers the settings'": covers(on_test, of_settings["better"] - of_settings["worse"]),
        "validation difference: covers the settings'": covers(
            on_validation, of_settings["better"] - of_settings["worse"]
        ),
        "width of the test accuracy's interval": accuracy.high - accuracy.low,
    }


def simulate(simulations, patients=60, folds=5, seeds=SEEDS):
    """Return the mean of each judgement, in a column for each number of folds and of seeds."""
    records = []
    for simulation in range(simulations):
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder) / "patients.csv"
            write_patients(table, patients, np.random.default_rng([patients, simulation]))
            # A recommendation favours the reference, so each setting is the reference half of the time.
            order = list(SETTINGS)[:: (-1) ** simulation]
            for count in (1, folds):
                store = compare_settings(table, Path(folder) / str(count), count, order)
                trials = store.trials(["seed"])
                trained_on = round(patients * (0.65 if count == 1 else 0.8 * (1 - 1 / count)))
                for most in seeds:
                    findings = Findings(store, among=trials["trial_id"][trials["seed"] < trials["seed"].min() + most])
                    records.append({"folds": count, "seeds": most} | judge(findings, trained_on))
    return pd.DataFrame(records).groupby(["folds", "seeds"]).mean().T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=60)
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--folds", type=int, default=5)
    arguments = parser.parse_args()
    for name in SETTINGS:
        print(
            f"The {name} setting's accuracy is about {expected_accuracy(name, round(0.65 * arguments.patients)):.1%}."
        )
    print((100 * simulate(arguments.simulations, arguments.patients, arguments.folds)).round(1).to_string())
