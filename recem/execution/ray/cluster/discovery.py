"""Finding the Ray cluster that an address stands for, without importing Ray."""

import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from recem.errors import InputError, Notify, listed

ONE_STUDY_ONLY = "RECEM_RAY_OF_ONE_STUDY"
"""The variable that marks the processes of a Ray that a study has started for itself, and that ends with it."""
_HEAD_FLAG = "--gcs-address="
_NODE_START_SECONDS = 3


def find_cluster(address: str | None, notify: Notify) -> str | None:
    """Return the address of a cluster that answers, or None if a local one is to be started.

    Ray itself would retry a dead address for minutes.
    """
    if address and address.startswith("ray://"):
        raise _no_ray_client(f"--address {address}")
    if session_address := open_session():
        if address not in (None, "auto", session_address):
            raise InputError(
                f"Ray is already connected to {session_address}. Leave the address out, or call ray.shutdown() first."
            )
        return session_address
    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # under `ray job submit`
        address = "auto"
    if address is None or address == "local":
        return None
    if address == "auto":
        address = _running_cluster()
        if address is None:
            notify("Warning: No Ray cluster is running, so a local one is used. The study runs on this machine alone.")
            return None
    elif "://" in address:
        raise InputError(f"--address takes auto, none or a head's HOST:PORT. For {address}, use `ray job submit`.")
    elif not _answers(address):
        raise InputError(f"No Ray cluster answers at {address}. Give the head's HOST:PORT, or auto.")
    _check_on_a_node(address)
    return address


def open_session() -> str | None:
    """Return the address of the cluster that this process has already joined, if any."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized()):
        return None
    if ray.util.client.ray.is_connected():
        raise _no_ray_client("This process's connection")
    return ray.get_runtime_context().gcs_address


def _no_ray_client(what: str) -> InputError:
    return InputError(
        f"{what} is Ray Client (ray://), which a study cannot use: its driver must run on a node. Send it there with "
        "`ray job submit`, or run it on a node with --address auto."
    )


def not_on_a_node(address: str) -> InputError:
    return InputError(
        f"This machine is not a node of the Ray cluster at {address}. Run the command on one of its nodes or through "
        f"`ray job submit`, or join first with `ray start --address {address} --num-cpus 0 --num-gpus 0`."
    )


def temporary_folder() -> Path:
    """Return the folder in which Ray makes its own, ``ray``."""
    return Path(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp")


def is_another_users(path: Path) -> bool:
    return hasattr(os, "getuid") and path.exists() and path.stat().st_uid != os.getuid()


def _running_cluster() -> str | None:
    """Return the cluster that ``RAY_ADDRESS`` names, or else the one that this user's nodes here belong to."""
    named = os.environ.get("RAY_ADDRESS") or "auto"
    if named.startswith("ray://"):
        raise _no_ray_client(f"RAY_ADDRESS={named}")
    if named != "auto" and "://" not in named:
        if not _answers(named):
            raise InputError(f"No Ray cluster answers at {named}, which RAY_ADDRESS names. Start it, or unset that.")
        return named
    marker = temporary_folder() / "ray/ray_current_cluster"
    with suppress(OSError):
        if not is_another_users(marker) and _answers(latest := marker.read_text().strip()):
            return latest
    # Under --temp-dir, Ray leaves its marker elsewhere.
    heads = sorted(filter(_answers, {head for process, head in _local_nodes() if _may_join(process)}))
    if len(heads) > 1:
        raise InputError(f"This machine is a node of several Ray clusters: {listed(heads)}. Give one as --address.")
    return heads[0] if heads else None


def _check_on_a_node(address: str) -> None:
    """Refuse a cluster that has no node on this machine. Ray would look for one for a minute."""
    port = address.rpartition(":")[2]  # a head has many names, so only its port is compared
    deadline = time.monotonic() + _NODE_START_SECONDS
    while not any(head.endswith(f":{port}") for _, head in _local_nodes()):
        if time.monotonic() > deadline:
            raise not_on_a_node(address)
        time.sleep(0.5)


def _local_nodes() -> list[tuple[psutil.Process, str]]:
    """Return each raylet on this machine, with its head's address."""
    raylets = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if words and Path(words[0]).name == "raylet":
                raylets += [(process, word.removeprefix(_HEAD_FLAG)) for word in words if word.startswith(_HEAD_FLAG)]
    return raylets


def _may_join(raylet: psutil.Process) -> bool:
    try:
        return raylet.username() == psutil.Process().username() and ONE_STUDY_ONLY not in raylet.environ()
    except psutil.Error:
        return False


def _answers(address: str) -> bool:
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            return False
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError):
        return False
    return True
