"""Real tuning grids: their exact indices and effects, and tables of trials drawn from them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

_LEAST_FILLED = 0.8


@dataclass(frozen=True)
class Grid:
    """A CSV file with a row per point of a grid, and the metric in its last column."""

    path: Path

    @staticmethod
    def all_in(folders):
        """A file that fills too little of its grid, such as a random search, has no exact answer."""
        grids = [Grid(path) for folder in folders for path in sorted(Path(folder).glob("*.csv"))]
        return [grid for grid in grids if len(grid.rows) >= _LEAST_FILLED * grid.rows[grid.settings].nunique().prod()]

    @cached_property
    def rows(self):
        return pd.read_csv(self.path)

    @property
    def metric(self):
        return self.rows.columns[-1]

    @property
    def settings(self):
        return list(self.rows.columns[:-1])

    @cached_property
    def levels(self):
        return {name: sorted(self.rows[name].unique().tolist()) for name in self.settings}

    @cached_property
    def response(self):
        """An array with an axis per setting. Extra trees fill in the points that were not trained."""
        codes = np.array([np.searchsorted(self.levels[name], self.rows[name].tolist()) for name in self.settings])
        response = np.full([len(values) for values in self.levels.values()], np.nan)
        response[tuple(codes)] = self.rows[self.metric]
        if len(gaps := np.argwhere(np.isnan(response))):
            trees = ExtraTreesRegressor(random_state=0).fit(codes.T, self.rows[self.metric])
            response[tuple(gaps.T)] = trees.predict(gaps)
        return response

    def table(self, rows, seed):
        return self.rows.sample(rows, random_state=seed)


def exact_effects(response):
    """Each setting's curve: the response, averaged over the other settings."""
    return [np.moveaxis(response, axis, 0).reshape(size, -1).mean(1) for axis, size in enumerate(response.shape)]


def exact_totals(response):
    return np.array([response.var(axis).mean() for axis in range(response.ndim)]) / response.var()
