"""Makes a promising configuration as plain as the evidence allows: few changes, round values and a short training."""

from collections.abc import Iterator
from copy import copy

import numpy as np
import pandas as pd

from recem.analysis.advice.prospects import CLEAR, EVIDENT, LIKELY, PLAUSIBLE, Prospects
from recem.analysis.confirmation.cost import is_notably_slower
from recem.analysis.surrogate.factors import switch_off
from recem.analysis.surrogate.predictor import Predictor
from recem.config.space import Log, Point, Uniform, holds

_MOST_OF_THE_GAIN = 0.8
_MAJOR_SHARE = 0.15
_PRICE_OF_ROUNDING = 0.25
"""The most that rounding a value may cost, as a share of the least gain that is worth a change."""
_FARTHEST_ROUNDING = 4
"""The most levels by which rounding may move a value."""
_MOST_DIGITS = 8


def changed(prospects: Prospects, point: np.ndarray) -> np.ndarray:
    """Return the indices of the factors that are active and could go back to their defaults."""
    space = prospects.space
    is_active = switch_off(space.factors, point[None])[0] < [len(factor.values) for factor in space.factors]
    return np.flatnonzero(is_active & (point != space.defaults) & ~space.outside)


def _each_undone(prospects: Prospects, point: np.ndarray, indices: np.ndarray) -> np.ndarray:
    undone = np.tile(point, (len(indices), 1))
    undone[np.arange(len(indices)), indices] = prospects.space.defaults[indices]
    return undone


def _gains(prospects: Prospects, point: np.ndarray, indices: np.ndarray, evidence: float) -> np.ndarray:
    """Return, for the change of each of those factors, whether it gains over its default.

    Among several idle settings, one often seems to gain a little. So a minor gain counts only if the setting clearly
    matters somewhere in its range. With a default outside its range, the whole gain is unknown, so no part is major.
    """
    undone = _each_undone(prospects, point, indices)
    gains = prospects.is_better(point, undone, evidence)
    is_major = prospects.gain(undone) < (1 - _MAJOR_SHARE) * prospects.gain(point[None])
    is_major &= prospects.is_better(point, undone, LIKELY) & ~prospects.space.outside.any()
    for position in np.flatnonzero(gains & ~is_major):
        gains[position] = prospects.is_better(point, prospects.along(point, indices[position]), CLEAR).any()
    return gains


def justified(prospects: Prospects, point: np.ndarray, strictly: bool = False) -> np.ndarray:
    """Put back the defaults one at a time, until each change left should gain or serve a requirement.

    With ``strictly``, that must be evident. Whether a doubtful requirement is met is then left to the confirmation.
    """
    evidence = EVIDENT if strictly else PLAUSIBLE
    while len(indices := changed(prospects, point)):
        undone = _each_undone(prospects, point, indices)
        serves = np.zeros(len(indices), bool)
        for requirement in prospects.required:
            serves |= prospects.serves(requirement, point, undone, surely=strictly)
        for position in np.argsort(-prospects.worth(undone), kind="stable"):  # the least missed first
            if not (serves[position] or _gains(prospects, point, indices[[position]], evidence)[0]):
                point = undone[position]
                break
        else:
            break
    return point


def optimum_near(prospects: Prospects, peak: np.ndarray) -> np.ndarray:
    """Return the peak's justified changes, at the values that are best once the others are undone."""
    point = justified(prospects, peak)
    movable = np.union1d(changed(prospects, point), np.flatnonzero(prospects.space.outside))
    return justified(prospects, prospects.climb(point, movable))


def smallest(prospects: Prospects, target: np.ndarray) -> np.ndarray:
    """Put back the defaults one at a time, the cheapest first, while most of the target's gain remains."""
    target_worth = prospects.worth(target[None])[0]
    point = target
    while len(indices := changed(prospects, point)) > 1:
        undone = _each_undone(prospects, point, indices)
        worths = prospects.worth(undone)
        if worths.max() < target_worth - (1 - _MOST_OF_THE_GAIN) * abs(target_worth):
            break
        point = undone[worths.argmax()]
    return justified(prospects, point, strictly=True)


def safer(prospects: Prospects, target: np.ndarray) -> np.ndarray | None:
    """Return a step towards the target that gives up half as much of each required metric that the target may miss.

    The best configurations all lie near such a bound, and on the same seeds they meet it or miss it together. Returns
    None if the target gives up nothing, or is far inside every bound.
    """
    cautions = {}
    for requirement, predictor in prospects.required.items():
        of_defaults = prospects.of_defaults[requirement]
        slack = requirement.slack(predictor(target[None])[0], of_defaults)
        (lead,), (deviation,) = predictor.lead(prospects.space.defaults, target[None])
        cost = requirement.sign * lead
        if cost > EVIDENT * deviation and slack < CLEAR * predictor.error(of_defaults):
            cautions[requirement] = max(slack + cost / 2, prospects.cautions[requirement])
    if not cautions:
        return None
    cautious = copy(prospects)
    cautious.cautions = prospects.cautions | cautions
    return optimum_near(cautious, cautious.climb(target, changed(prospects, target)))


def cheapest(prospects: Prospects, target: np.ndarray, seconds: Predictor) -> np.ndarray:
    """Return the target with the quickest values of its changed settings that are not shown to be worse.

    A setting keeps its value unless another is notably quicker.
    """
    point = target
    for index in changed(prospects, target):
        moved = prospects.along(point, index)
        is_usable = ~prospects.is_better(target, moved) & (prospects.penalty(moved) <= prospects.penalty(target[None]))
        is_usable &= prospects.gain(moved) >= _MOST_OF_THE_GAIN * prospects.gain(target[None])
        moved = moved[is_usable]
        if len(moved) and is_notably_slower(seconds(point[None])[0], seconds(moved).min()):
            point = moved[seconds(moved).argmin()]
    return point


def served(prospects: Prospects, point: np.ndarray) -> dict[str, list[str]]:
    """Return the changed settings that each requirement needs. One that gains anyway is named only if surely needed."""
    indices = changed(prospects, point)
    undone = _each_undone(prospects, point, indices)
    gains = _gains(prospects, point, indices, EVIDENT)
    needed = {}
    for requirement in prospects.required:
        serves = prospects.serves(requirement, point, undone, surely=True)
        serves |= prospects.serves(requirement, point, undone) & ~gains
        needed[str(requirement)] = [prospects.space.names[index] for index in indices[serves]]
    return {requirement: names for requirement, names in needed.items() if names}


def idle_outside(prospects: Prospects, point: np.ndarray) -> list[str]:
    """Return the settings whose default lies outside their range, and that have no evident effect within it."""
    names = []
    for index in np.flatnonzero(prospects.space.outside).tolist():
        lead, deviation = prospects.objective.lead(point, prospects.along(point, index))
        if not (np.abs(lead) > np.maximum(2 * EVIDENT * deviation, prospects.least_gain(point))).any():
            names.append(prospects.space.names[index])
    return names


def rounded(prospects: Prospects, point: Point) -> Point:
    """Return the point with each value in as few digits as cost next to nothing."""
    space = prospects.space
    for index, factor in enumerate(space.factors):
        if factor.name not in point or not isinstance(factor.span, Uniform):
            continue
        values = [*_roundings(float(point[factor.name]), factor.span, space.rows[factor.name]), point[factor.name]]
        levels = space.levels_of([point | {factor.name: value} for value in values])
        worths = prospects.worth(levels)
        is_free = worths >= worths[-1] - _PRICE_OF_ROUNDING * prospects.least_gain(levels[-1])
        is_free &= np.abs(levels[:, index] - levels[-1, index]) <= _FARTHEST_ROUNDING
        point = point | {factor.name: values[is_free.argmax()]}
    return point


def _roundings(value: float, span: Uniform, tried: pd.Series) -> Iterator[float]:
    """Yield a value's roundings, the roughest first.

    In the range from 0 to 1, 0.7383 gives 0.7, 0.75, 0.74 and 0.738.
    """
    size = abs(value) if isinstance(span, Log) else max(abs(span.low), abs(span.high))
    for digits in range(1, _MOST_DIGITS):
        step = 10.0 ** (np.floor(np.log10(size)) - digits + 1)
        for unit in (step, step / 2):
            near = float(f"{round(value / unit) * unit:z.12g}")
            # A dropout or a momentum of 1 trains nothing, however well 0.99 does.
            is_doubtful = near == span.high == 1 and not (tried == 1).any()
            if holds(span, near) and not is_doubtful:
                yield int(near) if span.whole else near
