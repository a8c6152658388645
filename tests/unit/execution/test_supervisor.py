"""The supervisor's decisions, with stand-ins for all that it asks of Ray. `integration/` has the real thing."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from recem.config.options import RunOptions
from recem.execution.placement import Placement
from recem.execution.ray.cluster.causes import Process
from recem.execution.ray.driver import capacity
from recem.execution.ray.driver import supervisor as module
from recem.execution.ray.messages import Finished, Interrupted, Lost, TurnedAway
from recem.files.folder import Folder
from recem.records import Outcome
from recem.search.trials import Configuration, TrialSpec
from recem.store.rows import TrialId


class Roster(module.Roster):
    """Two nodes that have passed their checks, with room for one trial each."""

    def __init__(self, gpus):
        self.placement = Placement(1, 1, gpus)
        self.autoscales = False
        self.drained = set()
        self.checks_gpus = False
        self.alive = {"a": {"CPU": 1, "GPU": 1}, "b": {"CPU": 1, "GPU": 1}}
        self.cpu_precisions = dict.fromkeys(self.alive, "fp32")
        self.excluded = {}
        self._checks = {}
        self._notify = print
        self._seen = {
            node: {"Resources": resources, "NodeManagerHostname": node, "NodeManagerAddress": f"10.0.0.{number}"}
            for number, (node, resources) in enumerate(self.alive.items())
        }

    def refresh(self):
        pass


@pytest.fixture
def study(tmp_path, monkeypatch, request):
    for name in ("Service", "SharedInputs", "Shipment", "RayMetrics"):
        monkeypatch.setattr(module, name, MagicMock())
    specs = [TrialSpec(TrialId.of_search("explore", n, 0), "c", "explore", Configuration({}, {}), n) for n in range(9)]
    found = SimpleNamespace(stored=[], roster=Roster(getattr(request, "param", 0)), waiting=specs)
    coordinator = MagicMock(ask=lambda: specs.pop(0) if specs else None, tell=found.stored.append)
    coordinator.store = MagicMock(study=SimpleNamespace(name="study"), folder=Folder(tmp_path))
    found.supervisor = module.Supervisor(
        coordinator, MagicMock(), found.roster, RunOptions([], timeout=60), MagicMock()
    )

    def attempt(ending, **changes):
        assignment = found.supervisor.assign()
        found.supervisor.started(assignment.attempt, actor=object())
        vars(found.supervisor.attempts[assignment.attempt]).update(changes)
        found.supervisor.ended(assignment.attempt, ending)
        return assignment

    found.attempt = attempt
    yield found
    found.supervisor.close()


def complete(node):
    return Finished(Outcome(), frozenset([node]))


def failed(node, **outcome):
    return Finished(Outcome("failed", f"error on {node}", **outcome), frozenset([node]))


def stored(study):
    return [(result.spec.seed, result.outcome.status, result.attempts) for result in study.stored]


def test_a_failure_runs_again_on_another_node_before_any_new_trial(study):
    first = study.attempt(failed("a"))
    assert stored(study) == []
    second = study.attempt(complete("b"))
    assert (second.spec, second.avoid) == (first.spec, {"a"})
    assert stored(study) == [(0, "complete", 2)]


def test_a_failure_that_a_sound_node_repeats_is_the_trials_own(study):
    for ending in (complete("b"), failed("a"), failed("b")):
        study.attempt(ending)
    assert stored(study) == [(0, "complete", 1), (1, "failed", 2)]
    assert study.stored[1].outcome.error == "error on b"


@pytest.mark.parametrize("reason", [{"misused": True}, {"refusal": "state carries over"}])
def test_a_mistake_in_the_users_code_is_not_tried_again(study, reason):
    study.attempt(failed("a", **reason))
    assert stored(study) == [(0, "failed", 1)]


def test_a_node_that_keeps_failing_trials_is_given_up(study):
    for _ in range(3):
        assert not study.roster.excluded
        study.attempt(failed("a"))
        study.attempt(complete("b"))
    assert list(study.roster.excluded) == ["a"]
    assert study.supervisor.assign().avoid == {"a"}


def test_a_worker_that_is_turned_away_costs_the_trial_no_attempt(study):
    study.attempt(TurnedAway("a", "It cannot load your code."))
    assert study.attempt(complete("b")).avoid == {"a"}
    assert stored(study) == [(0, "complete", 1)]


def test_faults_of_the_cluster_never_become_a_failed_trial(study):
    for _ in range(10):
        study.attempt(Interrupted("Its worker was terminated"))
    study.attempt(complete("a"))
    assert stored(study) == [(0, "complete", 11)]


def test_whatever_goes_wrong_on_a_drained_node_is_not_counted(study):
    study.roster.drained.add("a")
    for ending in [Interrupted("Its worker was terminated"), failed("a"), failed("a", fault="crash")] * 21:
        assert study.attempt(ending, processes=[Process("a", None, None, 0)]).avoid == set()
    study.attempt(complete("b"))
    assert stored(study) == [(0, "complete", 1)]


def out_of_memory(error="OutOfMemoryError: CUDA out of memory."):
    return Finished(Outcome("failed", error), frozenset("a"))


@pytest.mark.parametrize("study", [0.25], indirect=True)
@pytest.mark.parametrize(
    ("error", "gpus"),
    [
        ("RuntimeError: CUDA error: out of memory", 0.5),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", 0.5),
        ("ResourceExhaustedError: OOM when allocating tensor", 0.5),
        ("RuntimeError: CUDA error: device-side assert triggered", 0.25),
    ],
)
def test_only_a_want_of_memory_brings_more_of_a_gpu(study, error, gpus):
    study.attempt(out_of_memory(error))
    assert [study.attempt(complete("b")).placement.gpus for _ in range(2)] == [gpus, 0.25]


@pytest.mark.parametrize("study", [0.25], indirect=True)
def test_all_trials_get_more_of_a_gpu_once_three_have_needed_it(study):
    first_shares = []
    for _ in range(4):
        first_shares.append(study.attempt(out_of_memory()).placement.gpus)
        study.attempt(complete("a"))
    assert first_shares == [0.25, 0.25, 0.25, 0.5]
    assert (study.roster.placement.gpus, study.roster.excluded) == (0.5, {})


def test_a_replacement_changes_no_suggestion_and_real_growth_is_used(study):
    widths = []
    for nodes in ("ab", "abcd", "c", "cdefg"):
        study.roster.alive = {node: {"CPU": 1} for node in nodes}
        study.supervisor.capacity.update(attempts=0)
        widths.append(study.supervisor.coordinator.width)
    assert widths == [2, 2, 2, 5]


@pytest.mark.parametrize(("is_launching", "slots"), [(True, 9), (False, 1)])
def test_under_an_autoscaler_the_study_sets_the_width_and_nodes_on_their_way_count(monkeypatch, is_launching, slots):
    monkeypatch.setattr(capacity.autoscaler, "is_launching", lambda: is_launching)
    roster = Roster(gpus=0)
    roster.autoscales = True
    coordinator = MagicMock(**{"controller.pace": None, "store.manifest.counts.optimize": 36})
    planned = capacity.Capacity(roster, coordinator)
    roster.alive = {"a": {"CPU": 64}}
    planned.update(attempts=9)
    assert (coordinator.slots, coordinator.width, planned.most_waiting) == (64, 6, 64)
    roster.alive = {"a": {"CPU": 1}}
    planned.update(attempts=9)
    assert (coordinator.slots, coordinator.width, planned.most_waiting) == (slots, 6, 8)


def test_a_trial_that_hangs_twice_is_stored_as_failed(study):
    for _ in range(2):
        study.attempt(Lost("killed"), has_timed_out=True)
    assert stored(study) == [(0, "failed", 2)]
    assert "no progress for" in study.stored[0].outcome.error


def test_an_attempt_that_avoids_every_node_left_is_handed_out_anew(study):
    study.attempt(failed("a"))
    waiting = study.supervisor.assign()
    assert not study.supervisor.is_stuck()
    del study.roster.alive["b"]
    assert study.supervisor.is_stuck()
    study.supervisor.requeue_waiting()
    again = study.supervisor.assign()
    assert (again.spec, again.avoid) == (waiting.spec, set())


def test_it_is_not_done_while_a_trial_is_to_run_again(study):
    del study.waiting[1:]
    study.attempt(failed("a"))
    assert not study.supervisor.is_done
    study.attempt(complete("b"))
    assert study.supervisor.is_done
