"""How many trials a study plans for, and how many it keeps waiting, on a cluster whose size changes."""

import math

from recem.execution.ray.cluster import autoscaler
from recem.execution.ray.cluster.roster import Roster
from recem.search.coordinator import Coordinator

_LEAST_DEMAND = 8


class Capacity:
    def __init__(self, roster: Roster, coordinator: Coordinator) -> None:
        self._roster = roster
        self._coordinator = coordinator
        self.slots = roster.slots()
        """How many trials can run at once on the nodes that are up."""
        self._width = max(self.slots, 1)
        # How far an autoscaler has come at some moment is chance, and must not decide a suggestion. Under a time
        # budget the clock decides much else.
        self._follows_cluster = not roster.autoscales or coordinator.controller.pace is not None
        if roster.autoscales:
            self._width = max(math.ceil(math.sqrt(coordinator.store.manifest.counts.optimize)), 1)

    @property
    def most_waiting(self) -> int:
        """How many trials wait for a worker, if the plan has so many ready.

        An autoscaler adds nodes for those alone, so the cluster doubles for as long as there is work and it may.
        """
        return max(self.slots, _LEAST_DEMAND if self._roster.autoscales else 1)

    def update(self, attempts: int) -> None:
        """Tell the coordinator what to plan for. ``attempts`` are running or waiting."""
        self.slots = self._roster.slots()
        # While nodes are on their way, a time budget must not be judged by the few that came first.
        is_growing = self._roster.autoscales and autoscaler.is_launching()
        self._coordinator.slots = max(self.slots, attempts if is_growing else 0, 1)
        # Replacements that come before the old nodes have gone at most double the slots, and so change no suggestion.
        if self._follows_cluster and self.slots > 2 * self._width:
            self._width = self.slots
        self._coordinator.width = self._width
