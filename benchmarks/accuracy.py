"""What the defaults reach, what the fast paths cost, which adversary is better, and what fine-tuning gains.

python benchmarks/accuracy.py models --dataset cub --data FOLDER
python benchmarks/accuracy.py fast [--dataset wbcatt --data FOLDER] [--seeds 5]
python benchmarks/accuracy.py adversary [--dataset wbcatt --data FOLDER] [--set KEY=VALUE ...] [--seeds 5]
python benchmarks/accuracy.py depth --dataset wbcatt --data FOLDER [--set KEY=VALUE ...] [--seeds 5]
python benchmarks/accuracy.py window [--dataset cub --data FOLDER] [--set KEY=VALUE ...] [--seeds 5]
"""

import argparse
from dataclasses import replace

import pandas as pd

from recem.concept.models.registry import MODELS
from recem.concept.training.inputs import read_data
from recem.concept.workload.trial import local_trial
from recem.config.space import parse_assignments

SHOWN = ["task_accuracy", "corrected_accuracy", "plain_intervention_accuracy", "intervention_accuracy"]
SHOWN += ["plain_intervention_loss", "intervention_loss"]
PATHS = {
    "fp32, every state": {"train.precision": "fp32", "realigner.states": 0},
    "fp32, sampled states": {"train.precision": "fp32"},
    "bf16, sampled states": {"train.precision": "bf16"},
}
ADVERSARIES = {
    "CEM": {"model.kind": "cem"},
    "reversed": {"model.adversary_loss": "reversed"},
    "bounded": {"model.adversary_loss": "bounded"},
}
WINDOWS = {
    "whole trajectories": {"realigner.kind": "lstm", "realigner.window": 0},
    "windows": {"realigner.kind": "lstm", "realigner.window": 3},
}
DEPTHS = {
    "frozen": {},
    "last block": {"backbone.blocks": 1, "backbone.augment": False},
    "whole backbone": {"backbone.finetune": True},
}


def scores(dataset, values, seed=0):
    outcome = local_trial(dataset, values | {"metrics.representation": "never"}, seed, 1, print).run()
    assert outcome.status == "complete", outcome.error
    return {name: outcome.metrics[f"test.{name}"] for name in SHOWN}


def validation_scores(dataset, values, seed):
    """Test scores are left out, since these choose a default."""
    quick = {"metrics.representation": "never", "realigner.kind": "none"}
    trial = local_trial(dataset, values | quick, seed, 1, print)
    outcome = trial.run()
    assert outcome.status == "complete", outcome.error
    adversary = trial.context.history[-1].get("loss_disentangle", float("nan"))
    return {"val.task_accuracy": outcome.metrics["val.task_accuracy"], "adversary_loss": adversary}


def accuracy_and_cost(dataset, values, seed):
    """On one core. An epoch's time is the median, which leaves out the filling of caches."""
    trial = local_trial(dataset, values | {"metrics.representation": "never", "realigner.kind": "none"}, seed, 1, print)
    outcome = trial.run()
    assert outcome.status == "complete", outcome.error
    found = {
        name: outcome.metrics[name] for name in ("val.task_accuracy", "test.task_accuracy", "test.concept_accuracy")
    }
    return found | {"epoch_seconds": pd.DataFrame(trial.context.history)["seconds"].median()}


def realigner_scores(dataset, values, seed):
    """On validation alone, since these choose a default."""
    known = replace(dataset, splits={name: dataset.splits[name] for name in ("train", "val")})
    trial = local_trial(known, {"model.kind": "cem", "metrics.representation": "never"} | values, seed, 1, print)
    outcome = trial.run()
    assert outcome.status == "complete", outcome.error
    found = {name: outcome.metrics[f"val.{name}"] for name in SHOWN if "intervention" in name}
    return found | {"seconds": sum(row["seconds"] for row in trial.context.history if row["stage"] == "realigner")}


COMPARISONS = {
    "adversary": (ADVERSARIES, validation_scores),
    "depth": (DEPTHS, accuracy_and_cost),
    "window": (WINDOWS, realigner_scores),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", choices=["models", "fast", *COMPARISONS])
    parser.add_argument("--dataset", default="digits")
    parser.add_argument("--data")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for all but `models` and `fast`"
    )
    options = parser.parse_args()
    dataset = read_data(options.dataset, options.data, {})
    if options.question == "models":
        table = pd.DataFrame({kind: scores(dataset, {"model.kind": kind}) for kind in MODELS}).T
    elif options.question in COMPARISONS:
        fixed = parse_assignments(options.set)
        variants, score = COMPARISONS[options.question]
        rows = [
            {"model": name} | score(dataset, fixed | values, seed)
            for name, values in variants.items()
            for seed in range(options.seeds)
        ]
        table = pd.DataFrame(rows).groupby("model", sort=False).agg(["mean", "std"])
    else:
        rows = [{"path": k} | scores(dataset, v, seed) for k, v in PATHS.items() for seed in range(options.seeds)]
        table = pd.DataFrame(rows).groupby("path", sort=False).agg(["mean", "std"]).T
    print(table.round(4).to_string())
