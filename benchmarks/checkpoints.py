"""Many workers write large checkpoints through the cache actor at once. Is any lost, and what does the actor hold?

    python benchmarks/checkpoints.py [--workers 64] [--megabytes 650] [--rounds 1] [--direct]

Each worker is a Ray actor with the `RemoteCache` that a trial has. It trains nothing: its checkpoint is zeros
with a mark in each megabyte, so that 64 of them fit into a small machine's memory. The cache's limit is
1 GB, far below what they write together. Without --direct the workers cannot see the cache's folder, as on nodes
with no shared disk. It needs `workers x megabytes` of free disk, and twice that for more than one round.
"""

import argparse
import json
import mmap
import os
import tempfile
import threading
import time
import zlib
from pathlib import Path

import psutil

from recem.execution.ray.cluster.connection import connected

MEGABYTE = 2**20


class Worker:
    def __init__(self, number, size, routes):
        from recem.execution.holds import User
        from recem.execution.ray.cluster.services import ServiceClient
        from recem.execution.ray.worker.remote_cache import RemoteCache

        self.number = number
        self.content = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # a page takes memory only once it is written
        self.cache = RemoteCache(ServiceClient("cache"), routes, User(str(number), number), print)

    def write(self, epoch):
        for offset in range(0, len(self.content), MEGABYTE):
            self.content[offset : offset + 32] = f"{self.number} {epoch} {offset}".encode().ljust(32)
        started = time.monotonic()
        self.cache.put(f"checkpoint-{self.number}", self.content)
        return time.monotonic() - started

    def finds_its_checkpoint(self):
        return zlib.crc32(self.cache.get(f"checkpoint-{self.number}") or b"") == zlib.crc32(self.content)

    def ready(self):
        return True


class PeakMemory(threading.Thread):
    """Of a process: its own, without the pages of Ray's object store that it has read."""

    def __init__(self, process):
        super().__init__(daemon=True)
        self.process = process
        self.idle = self.peak = self.now()
        self.stopped = threading.Event()

    def now(self):
        memory = self.process.memory_info()
        return memory.rss - memory.shared

    def run(self):
        while not self.stopped.wait(0.01):
            self.peak = max(self.peak, self.now())


def measure(workers, megabytes, rounds, direct, folder):
    import ray

    from recem.execution.ray.cluster.services import Service
    from recem.execution.ray.driver.cache_actor import CacheActor
    from recem.execution.ray.worker.remote_cache import Routes

    routes = Routes(folder, None, ".probe")
    if direct:
        routes.leave_probes()
    service = Service("cache", CacheActor, (folder, 2**30), print, lambda: None)
    service.call("warnings")
    actor = psutil.Process(ray.get(ray.get_actor("cache").__ray_call__.remote(lambda actor: os.getpid())))
    writers = []
    for number in range(workers):  # one at a time, or a small machine would miss Ray's deadline for starting them
        writers.append(ray.remote(num_cpus=0)(Worker).remote(number, megabytes * MEGABYTE, routes))
        ray.get(writers[-1].ready.remote())

    memory = PeakMemory(actor)
    memory.start()
    started = time.monotonic()
    cpu_before = sum(actor.cpu_times()[:2])
    waits = [wait for epoch in range(rounds) for wait in ray.get([writer.write.remote(epoch) for writer in writers])]
    seconds = time.monotonic() - started
    cpu_seconds = sum(actor.cpu_times()[:2]) - cpu_before
    intact = sum(ray.get(writer.finds_its_checkpoint.remote()) for writer in writers)
    memory.stopped.set()
    written = workers * megabytes * rounds
    return {
        "workers": workers,
        "megabytes_written": written,
        "checkpoints_lost": workers - intact,
        "megabytes_per_second": round(written / seconds),
        "megabytes_per_actor_cpu_second": round(written / max(cpu_seconds, 0.01)),
        "longest_wait_seconds": round(max(waits), 1),
        "actor_idle_megabytes": round(memory.idle / MEGABYTE),
        "actor_peak_megabytes": round(memory.peak / MEGABYTE),
        "warnings": service.call("warnings"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--megabytes", type=int, default=650, help="of a checkpoint; ResNet-50's has 650")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--direct", action="store_true", help="the workers share the cache's disk")
    parser.add_argument("--address", help="of a Ray cluster on this machine; by default one is started")
    args = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory(prefix="recem-") as folder, connected(args.address, "checkpoints", "127.0.0.1"):
        print(json.dumps(measure(args.workers, args.megabytes, args.rounds, args.direct, Path(folder)), indent=1))


if __name__ == "__main__":
    main()
