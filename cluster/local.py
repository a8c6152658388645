"""A Ray cluster of several nodes on this one machine, on loopback, for rehearsing a multi-node study.

    python cluster/local.py start [--nodes 2] [--cpus 1] [--gpus 0]
    python studies/sensitivity.py --address auto
    python cluster/local.py stop

The head takes no trials. `stop` ends only the processes that `start` began.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from filelock import FileLock, Timeout

from recem.execution.ray.cluster.connection import QUIET, environment, private_home

STATE = Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir())) / f"recem-cluster-{os.getuid()}"
LOCK, PID, ADDRESS, LOG = (STATE / name for name in ("lock", "pid", "address", "log"))


def serving():
    """The server holds the lock for as long as it lives, so a stale process id is never signalled."""
    try:
        with FileLock(LOCK, blocking=False):
            return False
    except Timeout:
        return True


def free_port():
    """Nodes on one machine would otherwise all want the same port for the agent that takes jobs."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def serve(args):
    stop = threading.Event()
    with FileLock(LOCK, timeout=2), environment(QUIET), private_home() as home:
        PID.write_text(str(os.getpid()))
        from ray.cluster_utils import Cluster

        with environment(home):
            cluster = Cluster()
            try:
                signal.signal(signal.SIGTERM, lambda *_: stop.set())
                cluster.add_node(
                    num_cpus=0,
                    num_gpus=0,
                    include_dashboard=True,
                    dashboard_port=None,  # Ray's usual port, or the next that is free
                    dashboard_agent_listen_port=free_port(),
                )
                for _ in range(args.nodes):
                    cluster.add_node(num_cpus=args.cpus, num_gpus=args.gpus, dashboard_agent_listen_port=free_port())
                signal.signal(signal.SIGTERM, lambda *_: stop.set())  # each node puts in a handler of its own
                ADDRESS.write_text(f"{cluster.address}, dashboard http://{cluster.webui_url}")
                stop.wait()
            finally:
                cluster.shutdown()


def start(args):
    if serving():
        sys.exit("A cluster from this script is already running.")
    ADDRESS.unlink(missing_ok=True)
    with LOG.open("w") as log:
        command = [
            sys.executable,
            __file__,
            "serve",
            f"--nodes={args.nodes}",
            f"--cpus={args.cpus}",
            f"--gpus={args.gpus}",
        ]
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    while not ADDRESS.exists():
        if server.poll() is not None:
            sys.exit(f"The cluster did not start; see {LOG}.")
        time.sleep(0.2)
    print(f"A head and {args.nodes} nodes are running at {ADDRESS.read_text()}")


def stop(args):
    if not serving():
        sys.exit("No cluster from this script is running.")
    os.kill(int(PID.read_text()), signal.SIGTERM)
    with FileLock(LOCK, timeout=120):
        print("Stopped.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["start", "stop", "serve"], help="serve is start, in the foreground")
    parser.add_argument("--nodes", type=int, default=2, help="worker nodes")
    parser.add_argument("--cpus", type=int, default=1, help="CPUs of each")
    parser.add_argument("--gpus", type=int, default=0, help="GPUs of each")
    arguments = parser.parse_args()
    STATE.mkdir(mode=0o700, exist_ok=True)
    {"start": start, "stop": stop, "serve": serve}[arguments.action](arguments)
