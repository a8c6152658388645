import pytest

from recem import Metric
from recem.config.metrics import is_on_test, lower_is_better, monitored, on_test


@pytest.mark.parametrize(
    ("name", "lower"),
    [
        ("val.loss", True),
        ("valRmse", True),
        ("brier_score", True),
        ("val/top5_acc", False),
        ("val.score", False),
        ("neg_log_loss", False),
        ("negative_log_likelihood", True),
        ("val.f1_negative", False),
        ("recall_neg", False),
        ("negative_class_loss", True),
        ("neg_mean_squared_error", False),
        ("val.negative_f1", None),
        ("accuracy_loss", None),
        ("val.glossary", None),
    ],
)
def test_a_name_gives_the_direction_only_where_it_is_clear(name, lower):
    assert lower_is_better(Metric(name)) is lower


def test_test_metrics_are_known_by_any_usual_name():
    assert all(map(is_on_test, ["test.accuracy", "test_black.cas", "Test/F1", "accuracy_test"]))
    assert not any(map(is_on_test, ["val.t_test", "latest_loss", "val.accuracy"]))
    twins = [on_test(name) for name in ("val.f1", "val_dark.f1", "loss/valid", "interval")]
    assert twins == ["test.f1", "test_dark.f1", "loss/test", "test.interval"]


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        (["loss", "accuracy", "val_accuracy"], ("val_accuracy", 1)),
        (["loss", "val_loss"], ("val_loss", -1)),
        (["seconds", "test_loss", "loss"], ("loss", -1)),
        (["lr"], (None, 1)),
    ],
)
def test_pruning_goes_by_the_nearest_thing_to_the_objective(logged, expected):
    assert monitored(logged, Metric("val.accuracy")) == expected
