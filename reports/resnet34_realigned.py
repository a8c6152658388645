"""The three models that ``resnet34.py`` chose, with and without a realigner.

It has the same seeds as that study's confirmation, so its base models come from the cache.
"""

from pathlib import Path

from resnet34 import TRAINING
from resnet34 import study as tuning

from recem import Claim, Study, open_study, run

EFFECTS = {"lower concept loss": "test.loss_area", "higher accuracy": "test.intervention_accuracy"}


def chosen_settings():
    trials = open_study(Path(__file__).parent / "resnet34-cub").trials
    confirmed = trials[trials["phase"] == "confirm"].drop_duplicates("label").set_index("label")
    return {label: row.dropna().to_dict() for label, row in confirmed[["model.kind", *tuning.space]].iterrows()}


MODELS = chosen_settings()

study = Study(
    "resnet34_realigned",
    question="Does realignment make each correction count for more, once ResNet-34's last block is trained?",
    compare={
        **{label: settings | {"realigner.kind": "none"} for label, settings in MODELS.items()},
        **{f"{label}, realigned": settings for label, settings in MODELS.items()},
    },
    fixed=TRAINING | {"realigner.epochs": 100, "metrics.representation": "never"},
    show=["test.loss_area"],
    claims=[
        *(
            Claim(f"A realigner gives {label} {effect} under corrections", f"{label}, realigned", label, metric)
            for label in MODELS
            for effect, metric in EFFECTS.items()
        ),
        *(
            Claim(
                f"With realigners, RECEM has higher accuracy under corrections than {other}",
                "RECEM, realigned",
                f"{other}, realigned",
                "test.intervention_accuracy",
            )
            for other in ("CEM", "CBM")
        ),
    ],
)

if __name__ == "__main__":
    run(study)
