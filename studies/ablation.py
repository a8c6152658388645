"""RECEM without each of its losses, and those losses on scalar CBMs: RECEM Tables 1 (bottom) and 6.

Accuracy on other backgrounds is shown too, where the data has them. For WBCAtt, add ``--set data.shifted=true``.
"""

from pathlib import Path

from recem import Claim, Study, run

REMOVED = [
    ["mixup"],
    ["reconstruct"],
    ["disentangle"],
    ["disentangle", "reconstruct"],
    ["disentangle", "mixup"],
    ["reconstruct", "mixup"],
]
WITHOUT = {" and ".join(names): {f"loss.{name}": 0 for name in names} for names in REMOVED}
CBMS = {"Bool CBM": "cbm_bool", "Fuzzy CBM": "cbm_fuzzy"}

study = Study(
    "ablation",
    question="Does each of RECEM's losses earn its place?",
    compare={
        "RECEM": {},
        **{f"no {names}": weights for names, weights in WITHOUT.items()},
        **{label: {"model.kind": kind} for label, kind in CBMS.items()},
        **{f"{label} + losses": {"model.kind": kind, "model.mechanisms": True} for label, kind in CBMS.items()},
    },
    fixed={"realigner.kind": "none", "metrics.representation": "never"},
    objective="val.task_accuracy",
    show=[
        "test.task_accuracy",
        "test.concept_accuracy",
        *(f"test_{shift}.task_accuracy" for shift in ("random", "reassigned", "black")),
    ],
    claims=[
        *(Claim(f"Removing {names} lowers task accuracy", "RECEM", f"no {names}") for names in WITHOUT),
        *(
            Claim(
                f"RECEM's losses raise {label}'s {what} accuracy", f"{label} + losses", label, f"test.{what}_accuracy"
            )
            for label in CBMS
            for what in ("task", "concept")
        ),
    ],
    published=Path(__file__).parent / "published/ablation.csv",
)

if __name__ == "__main__":
    run(study)
