"""Tables drawn from real tuning results go through ``recem.analyze``, and are held against the exact answers."""

import io
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
from grids import exact_effects, exact_totals
from importances import optuna_importances

import recem
from recem import Choice, Uniform

ROWS = (64, 128)
COLLAPSED_BELOW = 0.5
HIGHEST_SAFE_RATE = 1e-4


def analyzed(table, metric, settings, **options):
    """The results, and the metric's part of their summary."""
    with redirect_stderr(io.StringIO()):
        results = recem.analyze(table, metric, settings, **options)
    return results, results.summary["metrics"][metric]


def is_flagged(results):
    """Whether the health check says not to trust the surrogate."""
    return any(check["name"] == "surrogate" and not check["ok"] for check in results.summary["health"])


def indices_of(results, settings):
    """NaN where the trials give no ranking."""
    found = results.indices.set_index("setting").reindex(settings)
    columns = {"recem": "total", "low": "total_low", "high": "total_high"}
    return {name: found[column].to_numpy(float) for name, column in columns.items()}


def one_grid_table(task):
    """A row per setting."""
    grid, rows, draw, with_optuna = task
    table = grid.table(rows, draw)
    results, summary = analyzed(table, grid.metric, grid.settings)
    response = np.log(grid.response) if summary["scale"] == "log" else grid.response
    curves = [
        _curve_scores(results.effects.query("setting == @name"), grid.levels[name], exact, summary)
        for name, exact in zip(grid.settings, exact_effects(response), strict=True)
    ]
    return pd.DataFrame(curves).assign(
        family=grid.path.stem,
        table=f"{grid.path.stem}-{rows}-{draw}",
        rows=rows,
        ranked=summary["verdict"] == "ranked",
        flagged=is_flagged(results),
        truth=exact_totals(response),
        **indices_of(results, grid.settings),
        **(_optunas(grid, table) if with_optuna else {}),
    )


def _curve_scores(effect, levels, exact, summary):
    """Counts of values. A band is for a curve's shape, so the overall level is taken out."""
    seen = np.isin(levels, effect["value"].tolist())
    scale = np.log if summary["scale"] == "log" else np.asarray
    mean, low, high = scale(effect[["mean", "low", "high"]].to_numpy(float).T)
    shifted = exact[seen] - exact[seen].mean() + mean.mean()
    best = exact.min() if summary["direction"] == "minimize" else exact.max()
    regret = np.expm1(np.abs(exact - best)) if summary["relative_margin"] else np.abs(exact - best)
    truly_safe = regret <= (summary["relative_margin"] or summary["margin"])
    safe = effect["safe"].to_numpy(bool)
    return {
        "values": seen.sum(),
        "in_band": ((low <= shifted) & (shifted <= high)).sum(),
        "called_safe": safe.sum(),
        "rightly_safe": (safe & truly_safe[seen]).sum(),
        "truly_safe": truly_safe.sum(),
    }


def _optunas(grid, table):
    """Each setting is given as its level's position, so that no scale puts Optuna at a disadvantage."""
    codes = pd.DataFrame({name: np.searchsorted(grid.levels[name], table[name].tolist()) for name in grid.settings})
    space = {
        name: Choice(*range(len(levels))) if isinstance(levels[0], str) else Uniform(0, len(levels) - 1)
        for name, levels in grid.levels.items()
    }
    return optuna_importances(codes, table[grid.metric], space)


def one_search_table(task):
    """Of a random search whose accuracy collapses at high rates: the highest rate that is called safe."""
    path, draw, blank = task
    table = pd.read_csv(path).sample(128, random_state=draw)
    if blank:
        table["accuracy"] = table["accuracy"].mask(table["accuracy"] < COLLAPSED_BELOW)
    _, summary = analyzed(table, "accuracy", list(table.columns[:-1]), log="lr")
    safe = np.ravel(summary["effects"]["lr"]["safe_range"] or [np.nan])
    return {"blank": blank, "lowest": safe.min(), "highest": safe.max(), "right": safe.max() < HIGHEST_SAFE_RATE}
