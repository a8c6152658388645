"""Starts the actors that a study's trials share, and puts their inputs and the user's code within reach."""

import re
import uuid
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recem.cache import cache_root
from recem.errors import Notify
from recem.execution.ray import nodes
from recem.execution.ray.cache_actor import CacheActor
from recem.execution.ray.shipping import Shipment
from recem.search.protocols import Workload
from recem.search.pruning import MedianPruner
from recem.search.trials import TrialSpec
from recem.store.manifest import StudyManifest

_MOST_WAITING_CALLS = 100_000


class SharedInputs:
    def __init__(self, study: StudyManifest, workload: Workload, notify: Notify) -> None:
        self.workload = workload
        self.name = f"recem-{re.sub(r'[^A-Za-z0-9_]+', '-', study.name)}-{uuid.uuid4().hex[:6]}"
        self._notify = notify
        self._shared: set[str] = set()
        shipment = ray.put(Shipment.pack(workload.runner(study), workload.code))
        self.cache = self._start(CacheActor, "cache", _MOST_WAITING_CALLS, cache_root() / "stages")
        self._pruner = self._start(MedianPruner, "pruner", 1) if study.prune else None
        self._shipped = self.cache.share.remote("shipment", [shipment])

    def _start(self, kind: type, role: str, concurrency: int, *arguments: Any) -> Any:
        """Beside the driver, reserving nothing."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "scheduling_strategy": here, "max_concurrency": concurrency}
        return ray.remote(kind).options(name=f"{self.name}-{role}", **options).remote(*arguments)

    def key_of(self, spec: TrialSpec) -> str:
        """The key under which the cache actor has a trial's inputs."""
        key = self.workload.inputs_key(spec)
        if key not in self._shared:
            reference = ray.put(self.workload.inputs(spec))
            if not ray.wait([self._shipped], timeout=nodes.START_SECONDS)[0]:
                self._notify(nodes.why_idle())
            ray.get(
                [self._shipped, self.cache.share.remote(key, [reference])]
            )  # in a list, so that it stays a reference
            self._shared.add(key)
        return key

    def close(self) -> None:
        """Ray would end them with the job, but the session may be the user's own, and go on."""
        for actor in (self.cache, self._pruner):
            if actor is not None:
                ray.kill(actor)
