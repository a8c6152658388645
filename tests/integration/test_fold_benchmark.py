"""A short run of the benchmark of validation folds, in whole studies."""

from folds import simulate


def test_folds_choose_better_than_one_split_and_their_test_intervals_cover_the_truth():
    found = simulate(20, seeds=[10])
    one_split, by_folds = found[1, 10], found[5, 10]
    for choice in ("the better setting leads on validation", "the better setting is recommended"):
        assert by_folds[choice] > one_split[choice]
    assert by_folds.filter(regex="^test .*covers").min() >= 0.9
