"""The confirmed configurations side by side."""

import math
from dataclasses import asdict

import pandas as pd

from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.findings import Findings


def scores(findings: Findings, confirmation: Confirmation) -> pd.DataFrame:
    """Return each configuration's mean and deviation over its seeds, and the score that it had in the search."""
    objective = findings.objective.name
    records = []
    for label in confirmation.labels:
        rows = confirmation.of(label)
        in_search = findings.searched[objective].get(rows["config_id"].iloc[0], math.nan)
        record = {"configuration": label, "seeds": len(rows), f"searched {objective}": in_search}
        for measure in findings.confirmed_measures:
            record |= {measure.name: rows[measure.name].mean(), f"{measure.name} sd": rows[measure.name].std()}
        records.append(record)
    return pd.DataFrame(records)


def differences(findings: Findings, confirmation: Confirmation) -> list[dict[str, object]]:
    """Return the difference from the reference, for each metric and configuration that share a seed with it."""
    return [
        {"configuration": label, "metric": measure.name} | asdict(gap)
        for measure in findings.confirmed_measures
        for label, gap in confirmation.against_reference(measure.name).items()
        if gap.seeds
    ]


def differing_settings(confirmation: Confirmation) -> pd.DataFrame:
    """Return the settings that are searched or differ, in a row each, with a column per configuration.

    The configurations can differ in more than the study declares.
    """
    study = confirmation.store.study
    names = [name for name in study.defaults if name in confirmation.store.manifest.columns]
    values = pd.DataFrame({label: confirmation.of(label).iloc[0][names] for label in confirmation.labels})
    values = values.where(values.notna(), None)  # None and NaN would count as two values
    differs = values.nunique(axis=1, dropna=False) > 1
    return values[(differs | values.index.isin(study.space)) & values.notna().any(axis=1)]
