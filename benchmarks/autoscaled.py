"""A head without CPUs under Ray's real autoscaler, whose fake provider starts the worker nodes on this machine.

Ray's own `AutoscalingCluster` does the same, but calls `ray stop`, which would end every other Ray here.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

from recem.execution.ray.cluster.connection import QUIET, private_home

HEAD_ID = "f" * 51 + "00000"
"""The id that the fake provider expects."""
OBJECT_STORE_BYTES = 100_000_000
START_SECONDS = 180


class AutoscaledCluster:
    """`worker` has each worker node's resources. `variables` reach all of Ray's processes."""

    def __init__(self, folder, worker, most_workers, idle_seconds, version=2, **variables):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._folder = Path(folder)
        self._variables = variables | {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        self._variables["RAY_enable_autoscaler_v2"] = str(int(version == 2))
        if version == 2:
            self._variables["RAY_CLOUD_INSTANCE_ID"] = HEAD_ID
        self.configure(worker, most_workers, idle_seconds)

    def configure(self, worker, most_workers, idle_seconds):
        """The autoscaler reads this again in every round."""
        resources = worker | {"object_store_memory": OBJECT_STORE_BYTES}
        configuration = {
            "cluster_name": "fake",
            "max_workers": most_workers,
            "idle_timeout_minutes": idle_seconds / 60,
            # By its module, since Ray's wheel lacks the file of defaults that the type `fake_multinode` loads.
            "provider": {
                "type": "external",
                "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
                "gcs_address": self.address,
                "launch_multiple": True,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": {"resources": resources, "node_config": {}, "max_workers": most_workers},
            },
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
        }
        for stage in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
            configuration[f"{stage}_commands"] = []
        (partial := self._folder / "partial.json").write_text(json.dumps(configuration))
        partial.replace(self._folder / "autoscaling.json")

    def __enter__(self):
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={self.port}"]
        command += ["--num-cpus=0", "--num-gpus=0", f"--object-store-memory={OBJECT_STORE_BYTES}"]
        command += ["--include-dashboard=false", "--min-worker-port=0", "--max-worker-port=0"]
        command += ["--dashboard-agent-listen-port=0", f"--autoscaling-config={self._folder / 'autoscaling.json'}"]
        log = self._folder / "head.log"
        with ExitStack() as stack:
            variables = os.environ | QUIET | stack.enter_context(private_home()) | self._variables
            output = stack.enter_context(log.open("w"))
            head = subprocess.Popen(command, env=variables | {"PYTHONUNBUFFERED": "1"}, stdout=output, stderr=output)
            self._head = psutil.Process(head.pid)
            stack.callback(head.wait)
            stack.callback(_kill_tree, self._head)
            deadline = time.monotonic() + START_SECONDS
            while "Ray runtime started" not in log.read_text():
                if head.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The head did not start:\n{log.read_text()}")
                time.sleep(0.2)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def workers(self):
        """Return the raylet of each worker node that is up, by the node's id."""
        raylets = {}
        for process in self._head.children(recursive=True):
            with suppress(psutil.Error):
                if process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE:
                    raylets[process.environ()["RAY_OVERRIDE_NODE_ID_FOR_TESTING"]] = process
        return {node: raylet for node, raylet in raylets.items() if node != HEAD_ID}

    def drain(self, node, seconds):
        """Give notice of a preemption, as `ray drain-node` does. Return whether Ray has accepted it."""
        deadline_ms = int(1000 * (time.time() + seconds))
        is_accepted, _ = GcsClient(self.address).drain_node(node, DRAIN_NODE_REASON_PREEMPTION, "spot", deadline_ms)
        return is_accepted

    def kill(self, node):
        if raylet := self.workers().get(node):
            _kill_tree(raylet)

    def end_log_monitors(self):
        """Each node has one that reads the logs of all nodes on this machine. With many nodes that takes a core."""
        for process in self._head.children(recursive=True):
            with suppress(psutil.Error):
                is_of_a_worker = process.ppid() != self._head.pid
                if is_of_a_worker and any(word.endswith("log_monitor.py") for word in process.cmdline()):
                    process.kill()


def _kill_tree(root):
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
