"""What a running study asks of its trials so far: whether to explore further, and how many seeds to confirm on."""

import math

import pandas as pd

from recem.analysis.confirmation.paired import seeds_to_resolve
from recem.analysis.findings import Findings

_EVIDENCE_TO_STOP = 24.0
"""The evidence that ends exploring: twice a ranking's, so that all looks together add next to no false ones."""
_WIDEST_INTERVAL = 0.35
_MOST_OF_THE_MARGIN = 0.75
_LEAST_REPLICATED = 16


def is_settled(findings: Findings) -> bool:
    sensitivity = findings.sensitivity_of(findings.objective.name)
    if sensitivity.verdict == "no_effect":
        return all(effect.bound < _MOST_OF_THE_MARGIN for effect in sensitivity.effects.values())
    if sensitivity.verdict != "ranked" or sensitivity.fit is None or not sensitivity.fits_well:
        return False
    widest = max(index.total_high - index.total_low for index in sensitivity.indices.values())
    return sensitivity.fit.evidence >= _EVIDENCE_TO_STOP and widest <= _WIDEST_INTERVAL


def seeds_to_confirm(findings: Findings) -> int | None:
    """Return how many paired seeds would resolve the gain that the search may find, or None if its noise is unknown.

    That gain is taken to be the deviation among the configurations, and at least the margin. The noise is that of their
    better half.
    """
    objective = findings.objective
    rows = findings.complete[findings.complete["phase"] != "confirm"]
    values = pd.Series(objective.criterion.analysed(rows[objective.name].to_numpy(float)), rows.index)
    table = values.groupby(rows["config_id"]).agg(["mean", "var", "count"]).dropna()
    if len(table) < _LEAST_REPLICATED:
        return None
    better = table[objective.sign * table["mean"] >= (objective.sign * table["mean"]).median()]
    noise = better["var"].mean()
    spread = math.sqrt(max(table["mean"].var() - (table["var"] / table["count"]).mean(), 0))
    margin = objective.margin
    if objective.log and not objective.relative:
        margin /= abs(float(objective.criterion.in_units(better["mean"].median())))
    return seeds_to_resolve(max(spread, margin), math.sqrt(2 * noise))
