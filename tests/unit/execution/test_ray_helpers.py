"""The parts of the Ray executor that need no cluster."""

import os
import socket
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from recem import InputError, StudyFailed
from recem.execution.ray.cluster import causes, connection, discovery
from recem.execution.ray.driver.tuning import _Scheduler
from recem.execution.ray.messages import Finished
from recem.execution.ray.worker.interfaces import choose_interface
from recem.records import Outcome


def test_a_death_is_put_down_to_its_trace(tmp_path, monkeypatch):
    log = tmp_path / "worker.err"
    log.write_text("epoch 1\n")
    monkeypatch.setattr(causes, "_oom_kills", lambda: 4)
    assert causes.examine(causes.Process("node", None, str(log), oom_kills=4)) is None
    assert "ran out of memory" in causes.examine(causes.Process("node", None, None, oom_kills=3))
    log.write_text("terminate called after throwing an instance of 'gloo::EnforceNotMet'\n  what():  op.preamble\nmore")
    assert causes.examine(causes.Process("node", None, str(log), 3)) == "it crashed (what():  op.preamble)"


def test_an_actors_ids_are_not_taken_for_the_cause():
    assert causes.summary_of("The actor died.\n\tclass_name: RecemTrial\n\tactor_id: 6b35\n") == "The actor died"


def test_the_users_own_interface_stands(monkeypatch):
    monkeypatch.setattr(os, "environ", {"NCCL_SOCKET_IFNAME": "ib0"})
    choose_interface("127.0.0.1")
    assert os.environ == {"NCCL_SOCKET_IFNAME": "ib0", "GLOO_SOCKET_IFNAME": "lo"}


def test_a_slow_start_is_tried_again_and_then_explained(monkeypatch):
    import ray

    starts = []

    def too_slow(*arguments, **options):
        starts.append(arguments)
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", too_slow)
    with pytest.raises(StudyFailed, match="did not start in 3 tries: The current node timed out"):  # noqa: SIM117
        with connection.connected(None, "study", "127.0.0.1"):
            pass
    assert len(starts) == 3


def test_auto_never_guesses(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.setattr(discovery, "_may_join", lambda raylet: True)
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        heads = [f"127.0.0.1:{head.getsockname()[1]}" for head in (first, second)]
        monkeypatch.setattr(discovery, "_local_nodes", lambda: [(None, head) for head in heads])
        with pytest.raises(InputError, match="several Ray clusters"):
            discovery.find_cluster("auto", print)
    said = []
    assert discovery.find_cluster("auto", said.append) is None
    assert "on this machine alone" in said[0]
    monkeypatch.setenv("RAY_ADDRESS", heads[0])
    with pytest.raises(InputError, match="which RAY_ADDRESS names"):
        discovery.find_cluster("auto", print)


def test_auto_leaves_another_users_cluster_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.setattr(discovery, "_local_nodes", list)
    (tmp_path / "ray").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as head:
        (tmp_path / "ray/ray_current_cluster").write_text(address := f"127.0.0.1:{head.getsockname()[1]}")
        assert discovery._running_cluster() == address
        monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
        assert discovery._running_cluster() is None


def test_ray_client_is_refused_however_it_is_named(monkeypatch):
    import ray

    with pytest.raises(InputError, match=r"--address ray://127.0.0.1:1 is Ray Client.*ray job submit"):
        discovery.find_cluster("ray://127.0.0.1:1", print)
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:1")
    with pytest.raises(InputError, match=r"RAY_ADDRESS=ray://127.0.0.1:1 is Ray Client"):
        discovery.find_cluster("auto", print)
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray.util.client.ray, "is_connected", lambda: True)
    with pytest.raises(InputError, match="connection is Ray Client"):
        discovery.find_cluster(None, print)


@pytest.mark.parametrize(
    ("starting", "fitting", "chosen"), [("", "abc", "a"), ("ac", "abc", "b"), ("abc", "abc", "a"), ("b", "bc", "c")]
)
def test_a_free_worker_takes_the_oldest_trial_that_fits_it_and_has_none_starting(starting, fitting, chosen):
    def trial(name):
        config = {"assignment": SimpleNamespace(attempt=name)}
        return MagicMock(config=config, status="PENDING", PENDING="PENDING", placement_group_factory=name)

    actors = {trial(name): name for name in "cba"}
    tune = MagicMock(get_live_trials=lambda: actors, _trial_to_actor=actors)
    tune._actor_manager.is_actor_started = starting.__contains__
    tune._actor_cache.has_cached_object = fitting.__contains__
    supervisor = SimpleNamespace(attempts="abc", capacity=SimpleNamespace(most_waiting=4))
    assert actors[_Scheduler(supervisor).choose_trial_to_run(tune)] == chosen
    tune.update_max_pending_trials.assert_called_once_with(4 + len(starting))


def test_tunes_text_of_a_result_leaves_out_its_tables_and_weights():
    outcome = Outcome(model=bytes(10_000))
    outcome.add("samples", 500, accuracy=np.zeros(500))
    assert len(f"{[{'ending': Finished(outcome, frozenset())}]}") < 100
