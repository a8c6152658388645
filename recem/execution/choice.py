"""Opens the executor that an address stands for."""

from collections.abc import Iterator
from contextlib import contextmanager

from recem.config.options import RunOptions
from recem.execution.local import LocalExecutor
from recem.execution.placement import NO_GPUS
from recem.execution.ray.cluster.connection import connected, environment
from recem.execution.ray.cluster.discovery import find_cluster
from recem.search.protocols import Executor, Watcher


@contextmanager
def open_executor(options: RunOptions, study_name: str, watcher: Watcher) -> Iterator[Executor]:
    if options.in_process:
        with environment(NO_GPUS if options.gpus == 0 else {}):
            yield LocalExecutor(options, watcher)
        return
    address = find_cluster(options.address, watcher.notify)
    with connected(address, study_name, options.dashboard_host) as dashboard:
        from recem.execution.ray.executor import RayExecutor  # it imports Ray, which `connected` had to configure first

        if dashboard:
            watcher.notify(f"Ray dashboard: {dashboard} (its token: run `ray get-auth-token`)")
        yield RayExecutor(options, watcher, is_own_cluster=address is None)
