"""Where trials fail, and the health checks. Studies and outside tables share them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recem.analysis.failures.regions import Failures
from recem.analysis.health.checks import Check
from recem.analysis.sensitivity import tables
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.report.document import FAILURES, HEALTH, MISSING, Bullets, Document, Figure, Marks, Table, Text
from recem.report.sections.sensitivity import MOST_PANELS
from recem.report.text import sensitivity_sentences as sentences
from recem.report.text.cautions import shortened
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, in_percent

_MOST_ERRORS = 10


def add_failures(document: Document, sensitivities: Mapping[str, Sensitivity], labels: Labels, marks: Marks) -> None:
    """Add a figure of each metric's risk of failure. Trials that lack every metric are drawn once."""
    seen = []
    for number, (name, sensitivity) in enumerate(sensitivities.items(), start=1):
        failures = sensitivity.failures
        if failures is None or (failures.lost, failures.collapsed) in seen:
            continue
        seen.append((failures.lost, failures.collapsed))
        scale = Scale.of(labels, name)
        if number > 1:  # the main metric's stand with the findings
            document.add(
                FAILURES, Text(" ".join([f"For {scale.say()}:", *sentences.failure_sentences(sensitivity, scale)]))
            )
        document.add(FAILURES, _risks(failures, scale, marks))


def _risks(failures: Failures, scale: Scale, marks: Marks) -> Figure:
    ordered = sorted(failures.factors, key=lambda factor: (factor.works is None, -np.ptp(failures.risks[factor.name])))
    factors = {factor.name: factor for factor in ordered[:MOST_PANELS]}
    table = tables.risks(failures)
    caption = (
        "The chance that a trial ends without a score or collapses, averaged over the other settings. Crosses and "
        "counts at the top are the trials that did."
    )
    return Figure(
        f"{scale.labels.slug(scale.name)}_risks",
        caption,
        in_percent(table, ["risk"]),
        ".sensitivity:risks",
        {"factors": factors, "labels": scale.labels, "marks": marks},
        table,
        title=f"Where trials go wrong in {scale.words}",
    )


def add_errors(document: Document, trials: pd.DataFrame) -> None:
    """Add a table of the errors of a study's trials, in every phase."""
    rows = trials[trials["status"].isin(["failed", "diverged"])].fillna({"error": MISSING})
    if rows.empty:
        return
    groups = rows.groupby(["status", "error"])
    table = groups.agg(trials=("trial_id", "size"), example=("trial_id", "first")).reset_index()
    table = table.sort_values("trials", ascending=False, kind="stable")
    shown = table.head(_MOST_ERRORS).assign(error=table["error"].map(shortened))
    caption = "Trials of any phase that ended without a result."
    if len(table) > _MOST_ERRORS:
        caption += f" These are the {_MOST_ERRORS} commonest errors, and the CSV file has all."
    document.add(FAILURES, Table("errors", caption, table, shown.rename(columns=str.capitalize)))


def add_checks(document: Document, checks: list[Check], labels: Labels) -> None:
    if checks:
        ordered = sorted(checks, key=lambda check: check.ok)
        document.add(HEALTH, Bullets([Text(f"{_standing(check)}: {labels.reword(check.text)}") for check in ordered]))


def _standing(check: Check) -> str:
    if check.ok:
        return "Fine"
    if check.urgent:
        return "Warning"
    return "Undecided" if check.undecided else "Note"
