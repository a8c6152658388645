"""The section on each class: its scores, and what it is mistaken for."""

import pandas as pd

from recem.concept.analysis.findings import ConceptFindings
from recem.report.document import Document, Figure, Text
from recem.report.sections.listings import Column, listing
from recem.report.text.wording import in_percent

CLASSES = "Classes"
_MOST_DRAWN = 25
_TITLES = {"recall": "Recall (%)", "precision": "Precision (%)", "f1": "F1 (%)", "auc": "AUC (%)"}
_AT_THRESHOLD = {"threshold": "Threshold (%)", "sensitivity": "Sensitivity (%)", "specificity": "Specificity (%)"}


def add_classes(document: Document, findings: ConceptFindings) -> None:
    if (scores := findings.class_scores()).empty:
        return
    if balance := findings.study.data.balance:
        document.add(CLASSES, Text(f"The majority class is {balance}. Always naming it would score about that."))
    caption = (
        "Each class on the test split before any correction, for the recommended configuration. Recall is the share "
        "of a class that is found, and precision the share of its predictions that are right. These are means over "
        "seeds."
    )
    titles = _TITLES
    if "threshold" in scores:
        titles = _TITLES | _AT_THRESHOLD
        caption += " Sensitivity and specificity are against the other classes, at a threshold chosen on validation."
    columns = [Column("Class", scores["label"]), Column("Samples", scores["samples"].astype(int))]
    columns += [Column(title, (100 * scores[name]).round(2)) for name, title in titles.items()]
    document.add(CLASSES, listing("classes", caption, in_percent(scores, list(titles)), columns, "class"))
    if len(pairs := findings.confusions()):
        document.add(CLASSES, _confusion_matrix(pairs, scores["label"].tolist()))


def _confusion_matrix(pairs: pd.DataFrame, classes: list[str]) -> Figure:
    caption = "What the test samples of each class are taken for, in percent of the class, as means over seeds."
    if len(classes) > _MOST_DRAWN:
        mistakes = pairs[pairs["label"] != pairs["predicted"]].sort_values("share", ascending=False, kind="stable")
        most_confused = dict.fromkeys([*mistakes[["label", "predicted"]].to_numpy().ravel(), *classes])
        classes = list(most_confused)[:_MOST_DRAWN]
        caption += f" It shows the {_MOST_DRAWN} classes of the commonest mistakes, and the CSV file has all."
    data = in_percent(pairs, ["share"])
    return Figure(
        "confusions",
        caption,
        data,
        "recem.concept.report.figures:confusions",
        {"classes": classes},
        pairs,
        "Confusion matrix (%)",
    )
