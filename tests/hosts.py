"""Separate hosts on one machine, each with its own address, name, processes, home and /tmp.

They hang on a bridge in a network namespace of its own, which has no route to anything else. Each maps its own name
to 127.0.1.1, as Debian and Ubuntu do.
"""

import secrets
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from helpers import ROOT, STARTED, wait_for

HEAD = "10.77.0.1:6379"
HOME = "/tmp/home"
ENVIRONMENT = {
    "HOME": HOME,
    "LANG": "C.UTF-8",
    "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
    "PYTHONPATH": f"{ROOT / 'tests/site'}:{ROOT}",
    "PYTHONUNBUFFERED": "1",
    "OMP_NUM_THREADS": "1",
    "TEST_HEAD": HEAD,
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_worker_niceness": "0",
    # A silent node is given up after about 20 s, and not after a minute.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
}
NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]
UNSHARE = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
UNTIL_CLOSED = "echo up; read -r _"  # so that nothing outlives the tests' process


def why_impossible():
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"test hosts need {' and '.join(missing)}"
    script = "ip link add name br0 type bridge && ip link add name a type veth peer name b && mount -t tmpfs none /tmp"
    tried = subprocess.run([*UNSHARE, "sh", "-c", script], capture_output=True, text=True)
    return f"namespaces cannot be made here: {tried.stderr.strip()}" if tried.returncode else None


def hold(command):
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert (line := process.stdout.readline()) == "up\n", line
    return process


class Network:
    def __init__(self, folder):
        self.folder = folder
        self.token = secrets.token_hex(32)
        self.hosts = {}
        self._switch = hold(["unshare", "--net", "sh", "-c", UNTIL_CLOSED])
        self.ip("link add name br0 type bridge")
        self.ip("link set br0 up")

    def ip(self, arguments):
        subprocess.run(["nsenter", "-t", str(self._switch.pid), "--net", "ip", *arguments.split()], check=True)

    def add(self, name):
        """The first is the head."""
        self.hosts[name] = Host(self, name, f"10.77.0.{len(self.hosts) + 1}")
        return self.hosts[name]

    def close(self):
        for host in self.hosts.values():
            host.power_off()
        self._switch.communicate()


class Host:
    def __init__(self, network, name, address):
        self.network = network
        self.name = name
        self.address = address
        self.disk = network.folder / name
        """Its /tmp, from outside."""
        self.home = self.disk / "home"
        (self.home / ".ray").mkdir(parents=True)
        (self.home / ".ray/auth_token").write_text(network.token)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # Ray then skips its cloud metadata probes
        (self.disk / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        (self.disk / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self._outer = hold([*UNSHARE, "sh", "-ec", self._boot_script()])
        (self._init,) = psutil.Process(self._outer.pid).children()
        network.ip(f"link add name v-{name} type veth peer name eth0 netns {self._init.pid}")
        network.ip(f"link set v-{name} master br0 up")
        self.run("sh", "-ec", f"ip addr add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up")

    def __str__(self):
        return f"{self.name} ({self.address})"

    def _boot_script(self):
        """Its own /tmp would hide a checkout or an interpreter that lies there, so those are mounted into it."""
        places = [ROOT, Path(sys.prefix), Path(sys.base_prefix)]
        hidden = {place for given in places for place in (given, given.resolve()) if place.is_relative_to("/tmp")}
        mounts = [(self.disk / file, f"/etc/{file}") for file in ("hosts", "nsswitch.conf")]
        for place in hidden:
            if hidden.isdisjoint(place.parents):
                (inside := self.disk / place.relative_to("/tmp")).mkdir(parents=True)
                mounts.append((place, inside))
        mounts.append((self.disk, "/tmp"))
        lines = [shlex.join(["mount", "--rbind", str(source), str(target)]) for source, target in mounts]
        return "\n".join([f"hostname {self.name}", "mount -t tmpfs none /dev/shm", *lines, UNTIL_CLOSED])

    def command(self, *words, **variables):
        enter = ["nsenter", "-t", str(self._init.pid), *NAMESPACES, "env", "-i", "-C", HOME]
        return [*enter, *(f"{name}={value}" for name, value in (ENVIRONMENT | variables).items()), *map(str, words)]

    def run(self, *words, **variables):
        done = subprocess.run(self.command(*words, **variables), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start_ray(self, *flags, **variables):
        """On an overloaded machine Ray may miss its own deadline for starting, so it gets three tries."""
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--object-store-memory", 200_000_000, *flags]
        for _ in range(2):
            with suppress(AssertionError):
                return self.run(*ray, **variables)
        return self.run(*ray, **variables)

    def join(self, *flags, **variables):
        self.start_ray("--address", HEAD, "--num-cpus", 1, *flags, **variables)
        return self

    def recem(self, *arguments, **variables):
        return Driver(self.command(sys.executable, "-m", "recem", *arguments, **variables), self.disk)

    def process(self, title):
        """The one whose command line begins so."""
        for process in self._processes():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    return process
        return None

    def _processes(self):
        return self._init.children(recursive=True)

    def cut_link(self):
        self.network.ip(f"link set v-{self.name} down")

    def power_off(self):
        """The end of a namespace's first process ends all the others."""
        if self._outer.returncode is None:
            self._init.kill()
            self._outer.communicate()


class Driver:
    """A `recem` command on a host, whose output can be read while it runs."""

    def __init__(self, command, folder):
        self._log = folder / f"{secrets.token_hex(4)}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        STARTED.append(self.process)

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, condition, timeout=300):
        """A text in its output, or a function's true result."""

        def holds():
            has_ended = self.process.poll() is not None
            result = condition in self.output if isinstance(condition, str) else condition()
            assert result or not has_ended, "it has ended"
            return result

        try:
            return wait_for(holds, timeout=timeout)
        except AssertionError as error:
            raise AssertionError(f"waiting for {condition}: {error}\n{self.output}") from None

    def finish(self, code=0):
        self.wait_for(lambda: self.process.poll() is not None, timeout=500)
        assert self.process.returncode == code, self.output
        assert "Traceback" not in self.output, self.output
        return self.output
