"""Who is blamed for a failure: the trial, its node, or the cluster."""

import pytest

from recem.errors import StudyFailed
from recem.execution.retries import AttemptFailure, Retries
from recem.records import Outcome


def cluster(*nodes, sound=()):
    retries = Retries(lambda avoided: bool(set(nodes) - set(avoided)))
    retries.succeeded("earlier", sound)
    return retries


def failure(node=None, error="boom", kind="error"):
    return AttemptFailure(kind, Outcome("failed", error), frozenset([node] if node else []))


def test_on_one_node_an_error_is_the_trials_own():
    assert cluster("a").failed("t", failure("a")).error == "boom"


def test_an_error_stands_once_a_sound_node_repeats_it():
    retries = cluster(*"abcd", sound="abc")
    assert retries.failed("t", failure("a")) is None
    assert retries.nodes_to_avoid("t", "abcd") == {"a", "d"}
    assert retries.failed("t", failure("b")).error == "boom"


def test_two_bad_nodes_do_not_convict_a_trial():
    retries = cluster(*"abc")
    assert retries.failed("t", failure("a")) is None
    assert retries.failed("t", failure("b")) is None
    assert retries.nodes_to_avoid("t", "abc") == {"a", "b"}


def test_a_bad_nodes_error_does_not_hide_the_trials():
    retries = cluster("good", "bad", sound=["good"])
    retries.failed("t", failure("good", "its own"))
    assert retries.failed("t", failure("bad", "no such file")).error == "its own"


@pytest.mark.parametrize("kind", ["error", "crash", "timeout"])
def test_a_node_is_given_up_after_three_trials_that_ran_elsewhere(kind):
    retries = cluster("good", "bad")
    verdicts = []
    for trial in "xyz":
        assert retries.failed(trial, failure("bad", "no disk", kind)) is None
        verdicts.append(retries.succeeded(trial, ["good"]))
    assert verdicts == [{}, {}, {"bad": "3 trials failed there and then ran elsewhere. The last: no disk"}]


def test_a_node_that_mostly_works_is_kept():
    retries = cluster("a", "b")
    for trial in range(20):
        retries.failed(trial, failure("b"))
        assert retries.succeeded(trial, ["a"]) == {}
        retries.succeeded(f"next to {trial}", ["b"])


def test_a_fault_of_the_cluster_is_never_a_row_and_uses_up_no_retry():
    retries = cluster("a")
    for _ in range(19):
        assert retries.failed("t", failure(kind="cluster")) is None
    assert [retries.failed("t", failure("a", kind="crash")) for _ in range(3)] == [None] * 3
    assert retries.nodes_to_avoid("t", "a") == set()
    with pytest.raises(StudyFailed, match="The cluster has failed trial t 20 times"):
        retries.failed("t", failure(kind="cluster"))
