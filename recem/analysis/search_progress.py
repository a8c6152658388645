"""The best score so far, against what the search had spent."""

import pandas as pd

from recem.analysis.findings import Findings


def best_so_far(scores: pd.Series, sign: int) -> pd.Series:
    return sign * (sign * scores).cummax().ffill()


def of_study(findings: Findings) -> pd.DataFrame:
    """Return a row per explore and optimize trial, in the order in which they ended. Failed ones cost time too."""
    rows = findings.trials[findings.trials["phase"] != "confirm"]
    if "finished" in rows and rows["finished"].notna().all():  # else the ids tell the order in which they began
        rows = rows.sort_values("finished", kind="stable")
    objective = findings.objective
    scores = findings.complete[objective.name].reindex(rows.index)
    spent = (rows["seconds"].fillna(0) * rows["world_size"].fillna(1)).cumsum()
    table = rows[["trial_id", "phase"]].assign(seconds=spent, score=scores, best=best_so_far(scores, objective.sign))
    return table.reset_index(drop=True)
