"""The actor through which workers ask whether to begin, and tell how far they are."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from recem.errors import ClusterFault
from recem.execution.ray.cluster.causes import Process
from recem.execution.ray.cluster.services import POLL_SECONDS, ServiceClient
from recem.records import Report

_SEND_SECONDS = 0.5


class Update(NamedTuple):
    """A heartbeat of an attempt, with the reports since the last one."""

    attempt: str
    processes: Sequence[Process]
    reports: list[Report]


class MonitorActor:
    def __init__(self) -> None:
        self._updates: list[Update] = []
        self._approvals: dict[str, bool] = {}
        self._approvals_changed = asyncio.Event()

    async def exchange(self, approvals: dict[str, bool]) -> list[Update]:
        """Take from the driver which nodes may be used, and return the updates since its last call."""
        if approvals != self._approvals:
            self._approvals = approvals
            self._approvals_changed.set()
            self._approvals_changed = asyncio.Event()
        updates = self._updates
        self._updates = []
        return updates

    async def admit(self, update: Update) -> bool | None:
        """Return whether the attempt's nodes may be used, or None while one of them is still being checked."""
        self._updates.append(update)
        nodes = {process.node_id for process in update.processes}
        if not nodes <= self._approvals.keys():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._approvals_changed.wait(), POLL_SECONDS)
        return all(self._approvals[node] for node in nodes) if nodes <= self._approvals.keys() else None

    async def post(self, update: Update) -> None:
        self._updates.append(update)


def is_admitted(monitor: ServiceClient, attempt: str, processes: Sequence[Process]) -> bool:
    """Wait until the driver has checked the attempt's nodes, and return whether they may be used."""
    reports: list[Report] = []
    while (is_approved := monitor.call("admit", Update(attempt, processes, reports))) is None:
        reports = [Report("waiting for the check of its node")]
    return is_approved


class Reporter:
    """Sends a trial's progress from a thread of its own, so that training never waits for the network."""

    def __init__(self, monitor: ServiceClient, attempt: str, processes: Sequence[Process]) -> None:
        self._monitor = monitor
        self._attempt = attempt
        self._processes = processes
        self._reports: list[Report] = []
        self._has_advanced = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)
        self._thread.start()

    def step(self) -> None:
        self._has_advanced = True

    def report(self, report: Report) -> None:
        self._reports.append(report)
        self._has_advanced = True

    def close(self) -> None:
        """Send what is left, and wait until it has been sent."""
        self._closed.set()
        self._thread.join()

    def _keep_sending(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closed.wait(_SEND_SECONDS)
            if self._has_advanced:
                self._has_advanced = False
                reports = self._reports[:]
                del self._reports[: len(reports)]  # the trial may have added one since
                with suppress(ClusterFault):
                    self._monitor.call("post", Update(self._attempt, self._processes, reports))
