"""The warnings that stand beside a study's answer."""

import math

import pandas as pd

from recem.analysis.confirmation.recommendation import Breach
from recem.analysis.findings import Findings
from recem.errors import counted, listed
from recem.report.document import CONFIRMATION, FAILURES, HEALTH, Notice
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale

_MANY_FAILED = 0.1
_LONGEST_ERROR = 240


def of_state(findings: Findings) -> list[Notice]:
    trials = findings.trials
    if findings.state == "empty":
        return [Notice("This study is empty: no trial has finished yet, so there are no findings.")]
    if findings.state == "failed":
        text = f"All {counted(len(trials), 'trial')} failed or diverged, so there are no findings."
        return [Notice(text + _commonest_error(trials), see=FAILURES)]
    notices = []
    if findings.trials_left:
        done = f"{len(trials)} of {len(trials) + findings.trials_left} trials are done"
        notices.append(Notice(f"This study is unfinished: {done}, and its findings may change."))
    if len(failed := trials[trials["status"] == "failed"]):
        text = f"{len(failed):,} of {counted(len(trials), 'trial')} failed."
        if len(failed) >= _MANY_FAILED * len(trials):
            text = (
                f"Warning: {text} The findings rest on the others, and can be wrong. If the cause can be mended, run "
                "the study again with --retry-failed."
            )
        notices.append(Notice(text + _commonest_error(failed), see=FAILURES))
    return notices


def _commonest_error(trials: pd.DataFrame) -> str:
    errors = trials["error"].dropna()
    return f" The most common error: {shortened(errors.mode().iloc[0])}" if len(errors) else ""


def shortened(error: str) -> str:
    return error if len(error) <= _LONGEST_ERROR else f"{error[:_LONGEST_ERROR]}…"


def of_answer(findings: Findings, labels: Labels) -> list[Notice]:
    notices = []
    recommendation = findings.recommendation
    if recommendation and recommendation.label in recommendation.breaches:
        missed = misses(recommendation.breaches[recommendation.label], labels)
        text = f"Warning: no usable configuration meets the requirements. The recommended one {missed}."
        notices.append(Notice(text, see=CONFIRMATION))
    notices += [
        Notice(f"Warning: {labels.reword(check.text)}", see=HEALTH) for check in findings.checks if check.urgent
    ]
    return notices + [Notice(f"Warning about the data: {warning}") for warning in findings.data_warnings()]


def misses(breaches: list[Breach], labels: Labels) -> str:
    parts = []
    for breach in breaches:
        scale = Scale.of(labels, breach.requirement.metric)
        if math.isnan(breach.value):
            observed = "it has no value"
        elif breach.requirement.relative:
            observed = f"it differs by {scale.change(breach.value)}{' points' if scale.points else ''}"
        else:
            observed = f"it has {breach.value:.4g}"
        parts.append(f"{breach.requirement} ({observed})")
    return f"misses {listed(parts)}"
