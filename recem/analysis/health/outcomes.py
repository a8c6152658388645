"""How each trial of a study ended, in a word or two."""

import pandas as pd

from recem.analysis.findings import Findings


def outcomes(findings: Findings, is_improving: pd.Series) -> pd.Series:
    """Return each trial's outcome. ``is_improving`` is 1 or 0 by trial id, where its learning curves can tell."""
    trials = findings.trials
    by_curves = trials["trial_id"].map(is_improving).map({0: "converged", 1: "still improving"})
    ended = by_curves.fillna("complete").mask(_has_collapsed(findings), "collapsed")
    return ended.where(trials["status"] == "complete", trials["status"])


def _has_collapsed(findings: Findings) -> pd.Series:
    """Return whether each trial scored as badly as those that the analysis found to have collapsed."""
    trials = findings.trials
    objective = findings.objective
    sensitivity = findings.sensitivities.get(objective.name)
    if not (sensitivity and sensitivity.failures):
        return pd.Series(False, trials.index)
    scores = objective.sign * findings.complete[objective.name].reindex(trials.index)
    return scores <= scores[trials["trial_id"].isin(sensitivity.failures.collapsed)].max()
