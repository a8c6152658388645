"""Each base model with and without a realigner: realignment Tables 1-4 and Figs. 3-5, 9 and 11."""

from pathlib import Path

from recem import Claim, Study, run

BASES = {
    "CEM": "cem",
    "Sequential CBM": "cbm_sequential",
    "Independent CBM": "cbm_independent",
    "Joint CBM": "cbm_fuzzy",
    "IntCEM": "intcem",
}
# Each realigned configuration, with the plain one that it is held against.
PAIRS = {f"{label}, realigned": label for label in BASES} | {"IntCEM, trained jointly": "IntCEM"}
EFFECTS = {"lower concept loss": "test.loss_area", "higher accuracy": "test.intervention_accuracy"}

study = Study(
    "realignment",
    question="Does realignment make each correction count for more?",
    compare={
        **{label: {"model.kind": kind, "realigner.kind": "none"} for label, kind in BASES.items()},
        **{f"{label}, realigned": {"model.kind": kind} for label, kind in BASES.items()},
        "IntCEM, trained jointly": {"model.kind": "intcem", "realigner.fit_on": "joint", "realigner.width": 1},
    },
    fixed={"metrics.representation": "never"},
    show=["test.loss_area", "test.accuracy_area", "test.corrections_needed"],
    claims=[
        Claim(f"{realigned} has {effect} under corrections than {plain}", realigned, plain, metric)
        for realigned, plain in PAIRS.items()
        for effect, metric in EFFECTS.items()
    ],
    published=Path(__file__).parent / "published/realignment.csv",
)

if __name__ == "__main__":
    run(study)
