"""Accuracy and embeddings when the background changes: RECEM Table 3 and Figs. 1 and 6-8.

``digits`` and ``wbcatt`` have shifted sets of their own. For CUB, add
``--set data.backgrounds=TRAVELING_BIRDS_FOLDER``.
"""

from pathlib import Path

from recem import Claim, Study, run

MODELS = {
    "RECEM": "recem",
    "CEM": "cem",
    "Fuzzy CBM": "cbm_fuzzy",
    "Bool CBM": "cbm_bool",
    "ProbCBM": "probcbm",
    "Coop-CBM": "coop_cbm",
}
SHIFTS = ("random", "reassigned", "black")

study = Study(
    "background_shift",
    question="Does RECEM depend less on the background?",
    compare={label: {"model.kind": kind} for label, kind in MODELS.items()},
    fixed={"realigner.kind": "none", "metrics.representation": "never", "metrics.heatmaps": 2, "data.shifted": True},
    objective="val.task_accuracy",
    show=[*(f"test_{s}.task_accuracy" for s in SHIFTS), "test_random.background_similarity", "test.sample_similarity"],
    claims=[
        *(
            Claim(f"On {shift} backgrounds, RECEM beats {other}", "RECEM", other, f"test_{shift}.task_accuracy")
            for shift in SHIFTS
            for other in list(MODELS)[1:]
        ),
        Claim("RECEM's embeddings move less with the background", "RECEM", "CEM", "test_random.background_similarity"),
        Claim("RECEM's embeddings agree more between samples", "RECEM", "CEM", "test.sample_similarity"),
    ],
    published=Path(__file__).parent / "published/background_shift.csv",
)

if __name__ == "__main__":
    run(study)
