"""A short run of the calibration benchmark."""

import pandas as pd
from calibration import one_noise_table, one_table, scores
from families import FAMILIES


def test_a_quick_calibration():
    tasks = [(name, ((128, 1), (64, 2))[i % 2], i % 4, False) for i, name in enumerate(FAMILIES)]
    found = scores(pd.concat(map(one_table, tasks), ignore_index=True))
    assert found["recem_error"] <= 0.04
    assert found["coverage"] >= 0.85
    assert found["recem_unused"] < 0.02
    assert found["ranked"] == 1


def test_pure_noise_is_not_ranked():
    assert not any(one_noise_table((repeat, False))["ranked"] for repeat in range(6))
