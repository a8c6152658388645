"""A real Slurm of two nodes, in namespaces that have no route to anything else.

Each node has its own address, name, processes, home and Ray folder, and sees the rest of this machine's files.
"""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from helpers import ROOT, wait_for

ADDRESSES = {"n1": "10.78.0.1", "n2": "10.78.0.2"}
CPUS = 2
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
UNSHARE = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
PRIVATE = "/mnt"
"""Each node mounts a folder of its own here. The path is short, since those of Ray's sockets must fit in 107 bytes."""
USERS = {"ada": 2001, "ben": 2002}
TOOLS = ("slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "setpriv", "ip")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=n1({n1})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={private}
SlurmdSpoolDir={private}/spool
SlurmctldPidFile={private}/slurmctld.pid
SlurmdPidFile={private}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
TaskPluginParam=Cores
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
KillWait=2
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT Sockets=1 CoresPerSocket={cpus} ThreadsPerCore=1 RealMemory=4000000 Gres=gpu:2
NodeName=n1 NodeAddr={n1}
NodeName=n2 NodeAddr={n2}
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""
# It ends when its input closes, and the namespace's other processes with it. So nothing outlives the tests.
BOOT = f"""
hostname "$1"
ip link set lo up
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf
mount --bind "$2/passwd" /etc/passwd
mount --bind "$2" {PRIVATE}
{{}}
echo up
read -r _
"""


def opened_to_all(places):
    """Shell lines after which a node's users reach these places, although they lie within root's own folders.

    The node sees an empty folder in place of each of those, into which the places are mounted.
    """
    closed = {place: [folder for folder in place.parents if not folder.stat().st_mode & 1] for place in places}
    hidden = sorted(place for place in places if closed[place])
    kept = [f"{PRIVATE}/kept{number}" for number in range(len(hidden))]
    commands = []
    for place, aside in zip(hidden, kept, strict=True):
        commands += [["mkdir", aside], ["mount", "--bind", place, aside]]
    commands += [["mount", "-t", "tmpfs", "none", folder] for folder in {closed[place][-1] for place in hidden}]
    for place, aside in zip(hidden, kept, strict=True):
        commands += [["mkdir", "-p", place], ["mount", "--bind", aside, place]]
    return "\n".join(shlex.join(map(str, command)) for command in commands)


def why_no_slurm():
    if missing := [tool for tool in TOOLS if not shutil.which(tool, path=PATH)]:
        return f"needs {', '.join(missing)} (Debian: slurmctld, slurmd, slurm-client, util-linux, iproute2)"
    if len(os.sched_getaffinity(0)) < CPUS:
        return f"needs {CPUS} cores"
    if any(place.resolve().is_relative_to(PRIVATE) for place in (ROOT, Path(sys.prefix))):
        return f"the nodes' own {PRIVATE} would hide the checkout or its interpreter"
    command = [*UNSHARE, "ip", "link", "add", "name", "a", "type", "veth", "peer", "name", "b"]
    tried = subprocess.run(command, env={"PATH": PATH}, capture_output=True, text=True)
    return f"namespaces cannot be made here: {tried.stderr.strip()}" if tried.returncode else None


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        """The only one of pytest's folders that the nodes see."""
        folder.chmod(0o755)
        self.environment = {
            "PATH": PATH,
            "HOME": PRIVATE,
            "LANG": "C.UTF-8",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PYTHONPATH": f"{ROOT / 'tests/site'}:{ROOT}",
            "OMP_NUM_THREADS": "1",
            "RAY_TMPDIR": PRIVATE,
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_GRAFANA_HOST": "DISABLED",
            "AWS_EC2_METADATA_DISABLED": "true",
            "TEST_HEAD": f"{ADDRESSES['n1']}:9",
        }
        self._holders = {}
        self._first_processes = {}

    def start(self):
        configuration = CONFIGURATION.format(folder=self.folder, private=PRIVATE, cpus=CPUS, **ADDRESSES)
        (self.folder / "slurm.conf").write_text(configuration)
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
        (self.folder / "gres.conf").write_text(f"Name=gpu File={self.folder}/gpu[0-1] Flags=nvidia_gpu_env\n")
        (self.folder / "gpu0").symlink_to("/dev/zero")  # Slurm only wants two devices
        (self.folder / "gpu1").symlink_to("/dev/full")
        for node in ADDRESSES:
            self._boot(node)
        cable = f"link add name eth0 netns {self._pid('n1')} type veth peer name eth0 netns {self._pid('n2')}"
        subprocess.run(
            ["nsenter", "-t", self._pid("n1"), "--net", "ip", *cable.split()], env={"PATH": PATH}, check=True
        )
        for node, address in ADDRESSES.items():
            self.run("sh", "-ec", f"ip addr add {address}/24 dev eth0; ip link set eth0 up", node=node)
        self.run("slurmctld")
        for node in ADDRESSES:
            self.run("slurmd", node=node)
        self.wait_until_idle()

    def _boot(self, node):
        disk = self.folder / node
        (disk / "spool").mkdir(parents=True)
        disk.chmod(0o1777)
        users = [f"{name}:x:{number}:{number}::/:/bin/sh\n" for name, number in USERS.items()]
        (disk / "passwd").write_text(Path("/etc/passwd").read_text() + "".join(users))
        (disk / "ray_bootstrap_config.yaml").write_text("{}")  # Ray then skips its cloud metadata probes
        (disk / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        names = ADDRESSES | {"localhost": "127.0.0.1", node: "127.0.1.1"}  # as Debian and Ubuntu name a host
        (disk / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
        places = {self.folder, ROOT.resolve(), Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()}
        command = [*UNSHARE, "bash", "-ec", BOOT.format(opened_to_all(places)), "boot", node, disk]
        holder = subprocess.Popen(command, env={"PATH": PATH}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._holders[node] = holder
        assert holder.stdout.readline() == "up\n"
        (self._first_processes[node],) = psutil.Process(holder.pid).children()

    def stop(self):
        for holder in self._holders.values():
            holder.communicate()

    def _pid(self, node):
        return str(self._first_processes[node].pid)

    def run(self, *words, node="n1", **variables):
        command = ["nsenter", "-t", self._pid(node), *NAMESPACES, *map(str, words)]
        done = subprocess.run(command, env=self.environment | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def wait_until_idle(self):
        wait_for(lambda: self.run("sinfo", "--noheader", "--format=%D %t") == "2 idle")

    def processes(self, node, words):
        """The node's own processes whose command line holds these words."""
        found = []
        for process in self._first_processes[node].children(recursive=True):
            with suppress(psutil.Error):
                if words in " ".join(process.cmdline()):
                    found.append(process)
        return found


class Job:
    def __init__(self, slurm, folder, *arguments, user=None, **variables):
        self._slurm = slurm
        become = ["setpriv", f"--reuid={USERS[user]}", f"--regid={USERS[user]}", "--clear-groups"] if user else []
        self._id = slurm.run(*become, "sbatch", "--parsable", f"--chdir={folder}", *arguments, **variables)
        self._log = folder / f"slurm-{self._id}.out"

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def state(self):
        return self._slurm.run("squeue", "--noheader", "--states=all", f"--job={self._id}", "--format=%T")

    def has_ended(self):
        return self.state() not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")

    def wait_for(self, condition):
        try:
            wait_for(lambda: condition() or self.has_ended(), timeout=500)
        except AssertionError:
            raise AssertionError(f"timed out:\n{self.output}") from None
        assert condition(), self.output

    def finish(self):
        self.wait_for(self.has_ended)
        return self.state()
