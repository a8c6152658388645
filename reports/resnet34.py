"""RECEM, CEM and a CBM on the papers' ResNet-34, whose last block is trained, so that RECEM's losses can reshape it.

Each model is tuned on six points. RECEM and CEM get the same ones, of which CEM does not read the last three settings.
"""

from recem import Claim, Log, Study, run

TRAINING = {
    "backbone.name": "resnet34.tv_in1k",
    "backbone.blocks": 1,
    "backbone.image_size": 128,
    "backbone.augment": False,
    "train.epochs": 4,
    "train.batch_size": 32,
    "train.engine": "torch",
    "train.precision": "fp32",
}
METRICS = {
    "task accuracy": "test.task_accuracy",
    "concept accuracy": "test.concept_accuracy",
    "accuracy under corrections": "test.intervention_accuracy",
}

study = Study(
    "resnet34",
    question="Does RECEM beat CEM and a CBM when each is tuned, and ResNet-34's last block is trained?",
    compare={
        "RECEM": {"model.kind": "recem"},
        "CEM": {"model.kind": "cem"},
        # A CBM's label predictor reads probabilities, and needs a higher rate to learn as fast.
        "CBM": {"model.kind": "cbm_fuzzy", "train.lr": Log(0.003, 0.03)},
    },
    space={
        "backbone.lr": Log(0.00003, 0.0005),
        "train.lr": Log(0.0003, 0.003),
        "loss.concept": Log(1, 20),
        "loss.mixup": Log(0.01, 1),
        "loss.disentangle": Log(0.01, 0.5),
        "loss.reconstruct": Log(0.1, 5),
    },
    fixed=TRAINING | {"realigner.kind": "none"},
    objective="val.task_accuracy",
    explore=6,
    seeds=5,
    show=[*METRICS.values(), "test.cas", "test.ois"],
    claims=[
        Claim(f"RECEM has higher {name} than {other}", "RECEM", other, metric)
        for other in ("CEM", "CBM")
        for name, metric in METRICS.items()
    ],
)

if __name__ == "__main__":
    run(study)
