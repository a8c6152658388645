"""Joining a Ray cluster, or starting one that contacts nothing outside this machine.

Ray is imported only after the environment is set, since it reads some of it on import.
"""

import logging
import os
import secrets
import shlex
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from recem.errors import InputError, StudyFailed
from recem.execution.ray.cluster.discovery import (
    ONE_STUDY_ONLY,
    is_another_users,
    not_on_a_node,
    open_session,
    temporary_folder,
)

_MOST_STARTS = 3

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # even a disabled report is announced once
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray learns its own address by way of a public one
    "RAY_GRAFANA_HOST": "DISABLED",
}


@contextmanager
def connected(address: str | None, name: str, dashboard_host: str) -> Iterator[str | None]:
    """Connect to Ray, and yield the dashboard's URL. On leaving, Ray ends this job's actors and placement groups.

    A session that the caller has opened is used as it is, and stays open.
    """
    if open_session():
        yield None
        return
    with ExitStack() as stack:
        stack.callback(_read_cluster_switch)
        if address is None or address.startswith(("127.", "localhost")):
            stack.enter_context(environment(QUIET))
        import ray
        from ray.job_config import JobConfig

        stack.enter_context(silenced("ray"))
        options: dict[str, Any] = {
            "logging_level": logging.CRITICAL,
            "log_to_driver": False,
            "job_config": JobConfig(metadata={"job_name": f"recem {name}"}),
        }
        if (python := shlex.quote(sys.executable)) != sys.executable:  # Ray hands it to a shell unquoted
            options["runtime_env"] = {"py_executable": python}
        on_terminate = signal.getsignal(signal.SIGTERM)
        stack.callback(ray.shutdown)
        try:
            if address is None:
                context = _start(stack, options | {"dashboard_host": dashboard_host})
            else:
                context = ray.init(address, **options)
        except (ray.exceptions.AuthenticationError, ConnectionError) as error:
            raise InputError(f"Ray at {address or 'this machine'} refused the connection: {error}") from None
        except StudyFailed:
            raise
        except RuntimeError as error:
            if "No node info found" in str(error):
                raise not_on_a_node(str(address)) from None
            raise InputError(f"Ray at {address} cannot be joined: {error}") from None
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put its own handler in place of the caller's
        yield f"http://{context.dashboard_url}" if context.dashboard_url else None


def _start(stack: ExitStack, options: dict[str, Any]) -> Any:
    """Start a local Ray, in several tries if need be, and return its context.

    Ray gives its processes a fixed 30 s to come up, which a busy machine or a cold disk may miss.
    """
    import ray

    _read_cluster_switch()
    if is_another_users(temporary_folder() / "ray"):
        options = options | {"_temp_dir": tempfile.mkdtemp(prefix="ray-", dir=temporary_folder())}
    before = set(psutil.Process().children(recursive=True))
    with environment(stack.enter_context(private_home()) | {ONE_STUDY_ONLY: "1"}):
        for _ in range(_MOST_STARTS):
            try:
                return ray.init("local", include_dashboard=True, **options)
            except ray.exceptions.AuthenticationError:
                raise
            except Exception as error:  # Ray raises this very class when it times out
                problem = str(error).strip().partition("\n")[0]
            ray.shutdown()
            for process in set(psutil.Process().children(recursive=True)) - before:
                with suppress(psutil.Error):
                    if ONE_STUDY_ONLY in process.environ():
                        process.kill()
    raise StudyFailed(
        f"Ray did not start in {_MOST_STARTS} tries: {problem}\nIf this machine is busy, run the same command again "
        "later. With --address none the study needs no Ray."
    )


def _read_cluster_switch() -> None:
    """Make Ray read ``RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER`` again.

    Ray reads it only on import, which may have been under another environment, and no public call makes it look again.
    Should the constant move, this does nothing.
    """
    constants: Any = sys.modules.get("ray._private.ray_constants")
    if hasattr(constants, "ENABLE_RAY_CLUSTER"):
        switch = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", str(sys.platform == "linux"))
        constants.ENABLE_RAY_CLUSTER = switch.lower() in ("1", "true")


@contextmanager
def silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """Yield the environment for starting Ray's processes, with a temporary home folder.

    They skip their cloud metadata probes if their home holds a launcher's file, which must never be written into the
    user's. The token stays the user's own.
    """
    token = Path.home() / ".ray/auth_token"
    if not (token.exists() or {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()):
        token.parent.mkdir(0o700, parents=True, exist_ok=True)
        token.touch(0o600)
        token.write_text(secrets.token_hex(32))
    with tempfile.TemporaryDirectory(prefix="recem-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").symlink_to(token.parent)
        yield {"HOME": home, "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))}


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)
