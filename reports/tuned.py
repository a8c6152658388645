"""RECEM against CEM where RECEM's losses can reshape the features: the backbone is trained too.

Run it with ``--explore 12 --seeds 1 --confirm-seeds 20``. Both models are then tuned on the same 12 points of
``space``, of which CEM does not read the last three settings.
"""

from recem import Claim, Log, Study, run

CLAIMS = {
    "task accuracy": "test.task_accuracy",
    "concept accuracy": "test.concept_accuracy",
    "accuracy under corrections": "test.intervention_accuracy",
    "accuracy on random backgrounds": "test_random.task_accuracy",
}

study = Study(
    "tuned",
    question="Does RECEM beat CEM when both are tuned and the backbone is trained?",
    compare={"RECEM": {"model.kind": "recem"}, "CEM": {"model.kind": "cem"}},
    space={
        "train.lr": Log(0.001, 0.02),
        "loss.concept": Log(0.5, 20),
        "loss.mixup": Log(0.01, 1),
        "loss.disentangle": Log(0.01, 0.5),
        "loss.reconstruct": Log(0.1, 5),
    },
    fixed={
        "backbone.name": "cnn",
        "backbone.finetune": True,
        "backbone.image_size": 32,
        "backbone.augment": False,
        "train.epochs": 8,
        "data.shifted": True,
        "realigner.kind": "none",
        "metrics.representation": "never",
    },
    objective="val.task_accuracy",
    show=list(CLAIMS.values()),
    claims=[Claim(f"RECEM has higher {name} than CEM", "RECEM", "CEM", metric) for name, metric in CLAIMS.items()],
)

if __name__ == "__main__":
    run(study)
