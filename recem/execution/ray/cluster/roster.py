"""Which of the cluster's nodes a study may use. Each is checked before its first trial, whenever it joins."""

import re
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import ray

from recem.errors import InputError, Notify
from recem.execution.placement import Placement, Resources
from recem.execution.ray.cluster import autoscaler, nodes
from recem.execution.ray.cluster.causes import summary_of
from recem.execution.ray.cluster.inspection import inspect, size_of
from recem.search.protocols import Needs

_CHECK_SECONDS = 600
_MOST_CHECKS = 3
"""How often a node that fails to answer is checked. One that has just died is listed as alive for a while."""
_MOST_UNFIT_NODES = 3
"""How many nodes an autoscaler may start in vain, before the study takes all of its nodes to be unfit."""


class _Check(NamedTuple):
    answer: Any
    due: float
    number: int


class Roster:
    """The cluster's nodes and the results of their checks.

    Nodes go by their ids, so one that is mended and joins again is a new one.
    """

    def __init__(self, placement: Placement, needs: Needs, notify: Notify, autoscales: bool) -> None:
        self.placement = placement
        self.autoscales = autoscales
        self.checks_gpus = bool(placement.gpus) and needs.uses_torch
        self.alive: dict[str, Resources] = {}
        """The nodes that can take a worker."""
        self.cpu_precisions: dict[str, str] = {}
        """The fast CPU precision of each node that has passed its check."""
        self.excluded: dict[str, str] = {}
        """The nodes that must not be used, each with the reason."""
        self.drained: set[str] = set()
        """The nodes that were told to leave, as by a preemption. A trial that runs on one may still end there."""
        self._seen: dict[str, nodes.Node] = {}
        self._checks: dict[str, _Check] = {}
        self._files = ray.put({str(file): size_of(file) for file in needs.files})
        self._inspect = ray.remote(num_cpus=0, max_retries=0)(inspect)  # it reserves nothing, so a busy node answers
        self._driver_facts = inspect({})
        self._notify = notify

    @property
    def usable(self) -> list[str]:
        return [node for node in self.alive if node in self.cpu_precisions and node not in self.excluded]

    @property
    def approvals(self) -> dict[str, bool]:
        return dict.fromkeys(self.cpu_precisions, True) | dict.fromkeys([*self.excluded, *self.drained], False)

    @property
    def is_checking(self) -> bool:
        return bool(self._checks)

    def name(self, node: str) -> str:
        if node not in self._seen:
            return f"node {node[:6]}"
        return f"{self._seen[node]['NodeManagerHostname']} ({self._seen[node]['NodeManagerAddress']})"

    def column(self, node: str) -> str:
        """Return a node's name in the trials table."""
        return f"{self._seen.get(node, {}).get('NodeManagerHostname', '')}/{node[:6]}"

    def named_in(self, error: str) -> list[str]:
        """Return the nodes whose address Ray's error gives."""
        addresses = re.findall(r"\b(?:ip|IP address)[=:] ?([\w.:]+\w)", error)
        return [node for node in self.alive if self._seen[node]["NodeManagerAddress"] in addresses]

    def slots(self, without: Collection[str] = ()) -> int:
        """Return how many trials can run at once."""
        remaining = [node for node in self.alive if node not in self.excluded and node not in without]
        return self.placement.slots([self.alive[node] for node in remaining])

    def refresh(self) -> None:
        """Begin to check the new nodes, and take the answers that have come. It does not wait."""
        draining = nodes.draining()
        fitting = [node for node in ray.nodes() if self.placement.workers_on(node["Resources"])]
        self.drained |= draining | {node["NodeID"] for node in fitting if nodes.was_drained(node)}
        listed = [node for node in fitting if node["Alive"] and node["NodeID"] not in self.drained]
        self.alive = {node["NodeID"]: node["Resources"] for node in listed}
        for node in listed:
            if node["NodeID"] not in self._seen:
                self._seen[node["NodeID"]] = node
                self._begin_check(node["NodeID"], number=1)
        for node, check in list(self._checks.items()):
            if node not in self.alive:
                del self._checks[node]
                del self._seen[node]
            elif ray.wait([check.answer], timeout=0)[0]:
                self._finish_check(node, self._checks.pop(node))
            elif time.monotonic() > check.due:
                del self._checks[node]
                self.exclude(node, f"It has not answered its check in {_CHECK_SECONDS} s.")

    def exclude(self, node: str, reason: str) -> None:
        if node not in self.excluded:
            self.excluded[node] = reason
            if self._may_get_other_nodes() or not self._is_hopeless():
                self._notify(f"Warning: node {self.name(node)} is not used. {reason}")

    def refuse_if_hopeless(self, addition: str = "") -> None:
        if not self._is_hopeless():
            return
        if self._may_get_other_nodes() and autoscaler.grow_to_fit(self.placement, self._notify, avoid=self.excluded):
            self.refresh()
            return
        node, reason = list(self.excluded.items())[-1]
        raise InputError(f"No trial can run on node {self.name(node)}, and too few others are left. {reason}{addition}")

    def wait_for_a_node(self) -> None:
        """Wait for a node that can take a worker. A task with a worker's needs makes an autoscaler start one."""
        self._notify(f"No node that can take {self.placement} is up. Waiting for one.")
        options = {"label_selector": nodes.none_of(self.excluded)} if self.excluded else {}
        task = ray.remote(num_cpus=self.placement.cpus, num_gpus=self.placement.gpus, **options)(lambda: None)
        ray.wait([task.remote()])

    def _may_get_other_nodes(self) -> bool:
        return self.autoscales and len(self.excluded) < _MOST_UNFIT_NODES

    def _is_hopeless(self) -> bool:
        """Return whether exclusions leave no room for a trial. Sound nodes that have died count, as they may return."""
        others = [node["Resources"] for name, node in self._seen.items() if name not in self.excluded]
        return bool(self.excluded) and not self.placement.slots(others)

    def _begin_check(self, node: str, number: int) -> None:
        if node == ray.get_runtime_context().get_node_id():
            self.cpu_precisions[node] = self._driver_facts.cpu_precision
            return
        answer = nodes.on(node, self._inspect).remote(self._files)
        self._checks[node] = _Check(answer, time.monotonic() + _CHECK_SECONDS, number)

    def _finish_check(self, node: str, check: _Check) -> None:
        try:
            facts = ray.get(check.answer)
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.NodeDiedError):
                self._begin_check(node, check.number)
            elif check.number < _MOST_CHECKS and not isinstance(error, ray.exceptions.RayTaskError):
                self._begin_check(node, check.number + 1)
            else:
                self.exclude(node, f"It cannot run recem: {summary_of(str(error))}.")
            return
        if facts.version != self._driver_facts.version:
            self.exclude(node, f"It has recem {facts.version}, and this machine has {self._driver_facts.version}.")
        elif facts.missing:
            self.exclude(
                node,
                "This study reads its images from their files, so every node needs them at the same path. "
                f"{len(facts.missing)} are missing there or have another size, such as {facts.missing[0]}.",
            )
        else:
            self.cpu_precisions[node] = facts.cpu_precision
