"""β as a function of the share of training done."""

import math

from recem.concept.settings import Beta

_STEEPNESS = 10


def beta_at(options: Beta, progress: float) -> float:
    if options.schedule == "constant" or progress >= options.warmup:
        return options.max
    rise = progress / options.warmup
    if options.schedule == "cosine":
        rise = (1 - math.cos(math.pi * rise)) / 2
    elif options.schedule == "sigmoid":  # a logistic curve, stretched to run from exactly 0 to exactly 1
        rise = 0.5 + math.tanh(_STEEPNESS * (rise - 0.5) / 2) / (2 * math.tanh(_STEEPNESS / 4))
    return options.max * rise
