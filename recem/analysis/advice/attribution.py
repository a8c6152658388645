"""Which of the recommended changes brings how much of the gain."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from recem.analysis.findings import Findings
from recem.analysis.surrogate.predictor import SearchSpace

_ORDERS = 32


@dataclass(frozen=True)
class Change:
    setting: str
    default: Any
    recommended: Any
    share: float | None
    """The change's share of the gain that the surrogate predicts, or None if it cannot tell."""


@lru_cache(maxsize=1)  # the page and the summary both ask
def changes_of(findings: Findings) -> list[Change]:
    """Return the changes from the reference to the recommended configuration, the largest share first."""
    confirmation = findings.confirmation
    if confirmation is None or findings.recommended == confirmation.reference:
        return []
    study = findings.study
    before = study.values(confirmation.round.configurations[confirmation.reference])
    after = study.values(findings.recommended_point)
    names = confirmation.changed(findings.recommended)
    shares: dict[str, float] = {}
    if len(names) == 1:
        shares = {names[0]: 1.0}
    elif names and not study.tune_each and set(names) <= study.space.keys():
        shares = _shapley_shares(findings, names)
    changes = [Change(name, before.get(name), after.get(name), shares.get(name)) for name in names]
    return sorted(changes, key=lambda change: -(change.share or 0))


def _shapley_shares(findings: Findings, names: list[str]) -> dict[str, float]:
    """Return the share of the gain that each change adds, averaged over the orders in which they could be made."""
    with threadpool_limits(1):
        space = SearchSpace(findings)
        predictor = space.predictor(findings.objective.name)
        if predictor is None or not predictor.fit.predicts or predictor.fit.r2 <= 0 or space.outside.any():
            return {}
        target = space.levels_of([{name: findings.recommended_point[name] for name in names}])[0]
        rng = np.random.default_rng(0)
        orders = np.array([rng.permutation(len(target)) for _ in range(_ORDERS)])
        added = np.zeros(len(target))
        for order in (*orders, *(len(target) - 1 - orders)):
            path = np.where(order < np.arange(len(target) + 1)[:, None], target, space.defaults)
            added += findings.objective.sign * np.diff(predictor(path))[order]
    if added.sum() <= 0:
        return {}
    return {name: float(added[space.names.index(name)] / added.sum()) for name in names}
