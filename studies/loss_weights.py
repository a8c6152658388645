"""One loss weight at a time, and β's end value: RECEM Table 4 and Fig. 4."""

from pathlib import Path

from recem import Claim, Study, run

OTHER_VALUES = {
    "loss.mixup": (0.01, 0.5, 1),
    "loss.disentangle": (0.01, 0.1, 0.5),
    "loss.reconstruct": (0.1, 0.5, 5),
    "beta.max": (0, 0.5, 1),
}
CHANGES = {f"{name}={value}": {name: value} for name, values in OTHER_VALUES.items() for value in values}

study = Study(
    "loss_weights",
    question="Are the paper's loss weights the best of its grid?",
    compare={"RECEM": {}, **CHANGES},
    fixed={"realigner.kind": "none", "metrics.representation": "never"},
    objective="val.task_accuracy",
    claims=[
        *(Claim(f"The paper's weight beats {change}", "RECEM", change) for change in CHANGES if "loss" in change),
        Claim("Some β beats none", "RECEM", "beta.max=0"),
        Claim("Too large a β lowers accuracy", "RECEM", "beta.max=1"),
    ],
    published=Path(__file__).parent / "published/loss_weights.csv",
)

if __name__ == "__main__":
    run(study)
