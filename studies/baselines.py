"""RECEM against the other concept models: RECEM Tables 1 (top), 2 and 5, and Fig. 5.

With ``--explore N``, every model is first tuned on the same N points of ``space``.
"""

from pathlib import Path

from recem import Claim, Log, Study, run

MODELS = {
    "RECEM": "recem",
    "CEM": "cem",
    "Fuzzy CBM": "cbm_fuzzy",
    "Bool CBM": "cbm_bool",
    "ProbCBM": "probcbm",
    "Coop-CBM": "coop_cbm",
}
OTHERS = list(MODELS)[1:]

study = Study(
    "baselines",
    question="Does RECEM beat the other concept models?",
    compare={label: {"model.kind": kind} for label, kind in MODELS.items()},
    # Fig. 5 corrects a growing random share of the concepts, with no realigner.
    fixed={"realigner.kind": "none", "intervention.policy": "random"},
    space={"train.lr": Log(0.0003, 0.03), "loss.concept": Log(0.5, 20)},
    objective="val.task_accuracy",
    show=["test.concept_accuracy", "test.intervention_accuracy", "test.cas", "test.ois"],
    claims=[
        *(Claim(f"RECEM has higher task accuracy than {other}", "RECEM", other) for other in OTHERS),
        Claim("RECEM has higher concept accuracy than CEM", "RECEM", "CEM", "test.concept_accuracy"),
        Claim("RECEM has higher CAS than CEM", "RECEM", "CEM", "test.cas"),
        Claim("RECEM has higher CAS than Fuzzy CBM", "RECEM", "Fuzzy CBM", "test.cas"),
        Claim("RECEM has lower OIS than CEM (claimed for CelebA, not for CUB)", "RECEM", "CEM", "test.ois"),
        *(
            Claim(
                f"RECEM is more accurate under corrections than {other}", "RECEM", other, "test.intervention_accuracy"
            )
            for other in ("CEM", "Fuzzy CBM")
        ),
    ],
    published=Path(__file__).parent / "published/baselines.csv",
)

if __name__ == "__main__":
    run(study)
