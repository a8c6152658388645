"""What the defaults reach on real images, and whether the fast paths cost accuracy, and which adversary is better.

python benchmarks/accuracy.py models --dataset cub --data FOLDER
python benchmarks/accuracy.py fast [--dataset wbcatt --data FOLDER] [--seeds 5]
python benchmarks/accuracy.py adversary [--dataset wbcatt --data FOLDER] [--set KEY=VALUE ...] [--seeds 5]
"""

import argparse

import pandas as pd

from recem.config.space import parse_assignments
from recem.models.registry import MODELS
from recem.training.inputs import read_data
from recem.workloads.concept.trial import local_trial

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", choices=["models", "fast", "adversary"])
    parser.add_argument("--dataset", default="digits")
    parser.add_argument("--data")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for `adversary`")
    options = parser.parse_args()
    dataset = read_data(options.dataset, options.data, {})
    if options.question == "models":
        table = pd.DataFrame({kind: scores(dataset, {"model.kind": kind}) for kind in MODELS}).T
    elif options.question == "adversary":
        fixed = parse_assignments(options.set)
        rows = [
            {"model": name} | validation_scores(dataset, fixed | values, seed)
            for name, values in ADVERSARIES.items()
            for seed in range(options.seeds)
        ]
        table = pd.DataFrame(rows).groupby("model", sort=False).agg(["mean", "std"])
    else:
        rows = [{"path": k} | scores(dataset, v, seed) for k, v in PATHS.items() for seed in range(options.seeds)]
        table = pd.DataFrame(rows).groupby("path", sort=False).agg(["mean", "std"]).T
    print(table.round(4).to_string())
