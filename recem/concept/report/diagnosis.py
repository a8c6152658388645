"""The section that a clinical paper asks for: test scores beside a logistic regression's, and their calibration."""

import math

import pandas as pd

from recem.analysis.confirmation.levels import Level
from recem.concept.analysis.diagnosis import BesideFloor
from recem.concept.analysis.findings import ConceptFindings
from recem.report.document import MISSING, Document, Figure, Table, Text
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, in_percent, with_unit_column

DIAGNOSIS = "Diagnostic scores"
_MODEL = "Recommended"
_FLOOR = "Logistic regression"


def floor_point(findings: ConceptFindings, labels: Labels) -> list[Text]:
    """Say how the recommended configuration does against the logistic regression."""
    name = "test.balanced_accuracy" if findings.has_unequal_classes else "test.task_accuracy"
    score = next((score for score in findings.beside_floor if score.metric == name), None)
    if score is None or score.floor is None or score.gap is None:
        return []
    scale = Scale.of(labels, name)
    text = (
        f"On {scale.say()}, a logistic regression on the same features scores {scale.score(score.floor.mean)}. The "
        f"recommended configuration scores {scale.score(score.model.mean)}, a difference of "
        f"{scale.interval(score.gap)} points."
    )
    return [Text(text, see=DIAGNOSIS)]


def add_diagnosis(document: Document, findings: ConceptFindings, labels: Labels) -> None:
    if not (scores := findings.beside_floor):
        return
    document.add(DIAGNOSIS, Text(" ".join(_explanation(findings))), _scores(scores, labels))
    if len(curves := findings.calibration()):
        document.add(DIAGNOSIS, _calibration(curves, findings.positive_class))


def _explanation(findings: ConceptFindings) -> list[str]:
    assert findings.confirmation is not None
    rows = findings.confirmation.of(findings.recommended)
    sentences = ["These are the recommended configuration's test scores before any correction."]
    thresholds = rows["val.task_threshold"].dropna()
    if findings.positive_class is None:
        sentences.append(
            "Each class is judged against the rest, at the threshold that gave the highest sum of sensitivity and "
            "specificity on validation. The table has their means over the classes, and a Brier score from 0 to 2."
        )
    elif thresholds.empty:
        sentences.append("The validation split lacks a class, so no threshold could be chosen for a sensitivity.")
    else:
        ends = dict.fromkeys(f"{end:.3g}" for end in (thresholds.min(), thresholds.max()))
        sentences.append(
            f"Sensitivity and specificity are those of finding {findings.positive_class!r}. Each seed's threshold on "
            f"its probability ({' to '.join(ends)}) gave the highest sum of the two on validation."
        )
    if any(score.floor for score in findings.beside_floor):
        sentences.append(
            "The logistic regression has the same features, training samples and class weights, and no concepts. Its "
            "penalty and thresholds were chosen on validation too."
        )
    else:
        sentences.append("A fine-tuned backbone has no fixed features to fit a logistic regression to.")
    if rows["model.class_weights"].iloc[0] == "balanced":
        sentences.append("Class weights overstate a rare class's probability, which costs Brier score and calibration.")
    return sentences


def _scores(scores: list[BesideFloor], labels: Labels) -> Table:
    shown = []
    records = []
    for score in scores:
        scale = Scale.of(labels, score.metric)
        row = {"Score": scale.heading(), _MODEL: _with_interval(score.model, scale)}
        if score.floor and score.gap:
            row |= {_FLOOR: _with_interval(score.floor, scale), "Difference": scale.interval(score.gap)}
        shown.append(row)
        parts = {"model": score.model, "floor": score.floor, "difference": score.gap}
        ends = {"": "mean", "_low": "low", "_high": "high"}
        values = {f"{name}{end}": getattr(part, ends[end]) for name, part in parts.items() if part for end in ends}
        records.append({"metric": score.metric} | values)
    data = pd.DataFrame(records)
    caption = "Means over seeds, with 95% intervals over the seeds and the test samples. A lower Brier score is better."
    data = with_unit_column(data, labels, list(data.columns[1:]), "%")
    return Table("diagnosis", caption, data, pd.DataFrame(shown).fillna(MISSING))


def _with_interval(level: Level, scale: Scale) -> str:
    if math.isnan(level.low):
        return scale.level(level.mean)
    return f"{scale.level(level.mean)} [{scale.level(level.low)}, {scale.level(level.high)}]"


def _calibration(curves: pd.DataFrame, positive: str | None) -> Figure:
    what = "the predicted class" if positive is None else repr(positive)
    caption = (
        f"The test samples in ten bins by the probability given to {what}, and how often that was their class. A "
        "calibrated model follows the diagonal. The seeds are pooled, and a larger dot holds more samples."
    )
    table = curves.assign(model=curves["of_floor"].map({False: _MODEL, True: _FLOOR}))
    table = table[["model", "bin", "samples", "predicted", "observed"]]
    data = in_percent(table, ["predicted", "observed"])
    return Figure("calibration", caption, data, "recem.concept.report.figures:calibration", {}, table, "Calibration")
