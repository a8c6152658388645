"""The files in `cluster/`: the Slurm script on a real Slurm, and the KubeRay manifest against its CRD."""

import gzip
import json
import re
import shutil
import tempfile
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
import yaml
from helpers import ROOT
from slurm import CPUS, PATH, USERS, Job, Slurm, why_no_slurm

pytestmark = pytest.mark.xdist_group("launchers")
CLUSTER = ROOT / "cluster"
MEGABYTE = 2**20

STUDY = """
import os, socket, time
from pathlib import Path

import recem

def train(config, trial):
    import ray

    Path(f"began-on-{socket.gethostname()}").touch()
    while not Path("go").exists():
        time.sleep(0.1)
    resources = ray.cluster_resources()
    return {
        "val.accuracy": config["x"],
        "val.cores": len(os.sched_getaffinity(0)),
        "val.cpus": resources["CPU"],
        "val.gpus": resources["GPU"],
        "val.memory": resources["memory"] + resources["object_store_memory"],
    }

study = recem.Study("s", train=train, space={"x": recem.Uniform(0, 1)}, defaults={"x": 0.5}, objective="val.accuracy")
"""
# It only keeps `recem run` busy, which saves the start of Tune and its workers.
IDLE_STUDY = "import pathlib, time; pathlib.Path('began').touch(); time.sleep(600)"
FLAGS = f"--explore 4 --seeds 1 --optimize 0 --confirm 0 --cpus-per-worker {CPUS} --gpus-per-worker 0".split()


@pytest.fixture(scope="module")
def running_slurm(tmp_path_factory):
    if reason := why_no_slurm():
        pytest.skip(reason)
    slurm = Slurm(tmp_path_factory.mktemp("slurm"))
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.stop()


@pytest.fixture
def slurm(running_slurm):
    yield running_slurm
    running_slurm.run("scancel", "--partition=all")
    running_slurm.wait_until_idle()


@pytest.fixture
def tmp_path(running_slurm):
    """A folder that the nodes see."""
    return Path(tempfile.mkdtemp(dir=running_slurm.folder))


def submit(slurm, folder, memory="--mem=2000M", study=STUDY, **variables):
    (folder / "study.py").write_text(study)
    script = [CLUSTER / "slurm.sbatch", "study.py", "--out", "a run", *FLAGS]
    return Job(slurm, folder, f"--cpus-per-task={CPUS}", memory, *script, **variables)


def with_broken_ray(folder, flag):
    """A search path on which `ray start` fails if it has this flag, after it has printed its arguments."""
    (folder / "ray").write_text(
        f'#!/bin/sh\ncase "$*" in *{flag}*) echo "$*"; exit 7;; esac\nexec "{shutil.which("ray", path=PATH)}" "$@"\n'
    )
    (folder / "ray").chmod(0o755)
    return f"{folder}:{PATH}"


def kill_ray(slurm, node):
    """As the kernel does when memory runs out."""
    (raylet,) = slurm.processes(node, "raylet/raylet ")
    raylet.kill()


def test_a_study_runs_on_two_nodes_with_the_jobs_cpus_and_memory(slurm, tmp_path):
    job = submit(slurm, tmp_path)
    job.wait_for(lambda: len(list(tmp_path.glob("began-on-*"))) == 2)
    (tmp_path / "go").touch()
    assert job.finish() == "COMPLETED", job.output
    assert "has ended" not in job.output

    trials = pd.read_parquet(tmp_path / "a run/trials")
    assert trials["status"].tolist() == ["complete"] * 4
    assert {node.partition("/")[0] for node in trials["node"]} == {"n1", "n2"}
    assert trials[["val.cores", "val.cpus", "val.gpus"]].drop_duplicates().to_numpy().tolist() == [[CPUS, 2 * CPUS, 4]]
    assert trials["val.memory"].tolist() == [2 * 2000 * MEGABYTE] * 4
    assert json.loads((tmp_path / "a run/report/summary.json").read_text())["state"] == "finished"


def test_two_users_jobs_run_at_once_on_one_node(slurm, tmp_path):
    tmp_path.chmod(0o755)
    half_of_a_node = ["--nodes=1", "--nodelist=n1", "--cpus-per-task=1", "--gpus-per-node=1", "--mem=2000M"]
    script = [CLUSTER / "slurm.sbatch", "study.py", "--out", "run", *FLAGS, "--cpus-per-worker=1"]
    jobs = {}
    for user, number in USERS.items():
        (home := tmp_path / user).mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / "study.py").write_text(STUDY)
        shutil.chown(home, number)
        jobs[home] = Job(slurm, home, *half_of_a_node, *script, user=user, HOME=str(home))
    for home, job in jobs.items():
        job.wait_for((home / "began-on-n1").exists)
    for home in jobs:
        (home / "go").touch()
    for home, job in jobs.items():
        assert job.finish() == "COMPLETED", job.output
        trials = pd.read_parquet(home / "run/trials")
        assert trials[["status", "val.cpus", "val.gpus"]].to_numpy().tolist() == [["complete", 1, 1]] * 4
    folders = [folder.stat() for folder in (slurm.folder / "n1").glob("ray-*")]
    assert {(folder.st_uid, folder.st_mode & 0o777) for folder in folders} >= {(uid, 0o700) for uid in USERS.values()}


def test_the_job_names_a_worker_whose_ray_dies_and_stops_with_the_heads(slurm, tmp_path):
    job = submit(slurm, tmp_path, study=IDLE_STUDY)
    job.wait_for((tmp_path / "began").exists)
    kill_ray(slurm, "n2")
    job.wait_for(lambda: "Ray on n2 has ended with status 1" in job.output)
    assert job.state() == "RUNNING"
    kill_ray(slurm, "n1")
    assert job.finish() == "FAILED"
    assert "That was the head, so the job stops" in job.output


def test_a_worker_whose_ray_does_not_start_is_named(slurm, tmp_path):
    job = submit(slurm, tmp_path, PATH=with_broken_ray(tmp_path, "--address"))
    assert job.finish() == "FAILED"
    assert "Ray on n2 has ended with status 7" in job.output
    assert "--exclude=n2" in job.output
    assert not (tmp_path / "a run").exists()


@pytest.mark.parametrize(
    ("memory", "megabytes"), [("--mem-per-cpu=500M", [300, 700]), ("--mem-per-gpu=1500M", [900, 2100]), ("--mem=0", [])]
)
def test_a_head_that_does_not_start_ends_the_job_and_was_given_its_memory(slurm, tmp_path, memory, megabytes):
    job = submit(slurm, tmp_path, memory, PATH=with_broken_ray(tmp_path, "--head"))
    assert job.finish() == "FAILED"
    assert "Ray on n1 has ended with status 7" in job.output
    assert [int(size) / MEGABYTE for size in re.findall(r"-memory=(\d+)", job.output)] == megabytes


@pytest.fixture
def manifest():
    return yaml.safe_load((CLUSTER / "raycluster.yaml").read_text())


def without_unknown_fields(schema):
    """Kubernetes drops or refuses a field that its schema lacks, where JSON Schema would allow it."""
    if "properties" in schema:
        fields = {name: without_unknown_fields(field) for name, field in schema["properties"].items()}
        return schema | {"properties": fields, "additionalProperties": False}
    if "items" in schema:
        return schema | {"items": without_unknown_fields(schema["items"])}
    return schema


def test_the_manifest_passes_kuberays_crd(real_data, manifest):
    if not (file := real_data / "ray.io_rayclusters.yaml.gz").exists():
        pytest.skip(f"RECEM_TEST_DATA holds no {file.name}")
    crd = yaml.load(gzip.decompress(file.read_bytes()), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    schemas = {f"{crd['group']}/{version['name']}": version["schema"] for version in crd["versions"]}
    schema = without_unknown_fields(schemas[manifest["apiVersion"]]["openAPIV3Schema"])
    validator = jsonschema.Draft4Validator(schema)
    assert manifest["kind"] == crd["names"]["kind"]
    validator.validate(manifest)

    manifest["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["volumeMount"] = []
    manifest["spec"]["authOptions"]["mode"] = "tokens"
    assert len(list(validator.iter_errors(manifest))) == 2


def test_the_manifest_autoscales_with_a_token(manifest):
    """The operator's rules, which its CRD does not hold."""
    spec = manifest["spec"]
    assert spec["enableInTreeAutoscaling"]
    assert all(group["minReplicas"] < group["maxReplicas"] for group in spec["workerGroupSpecs"])
    assert spec["authOptions"] == {"mode": "token"}
    assert "RAY_AUTH_TOKEN" not in json.dumps(spec)  # a container's own would differ from the autoscaler's
    assert tuple(map(int, spec["rayVersion"].split("."))) >= (2, 52)


def test_the_images_user_can_write_to_the_volume_from_every_pod(manifest):
    user = int(re.search(r"useradd .*--uid (\d+)", (CLUSTER / "Dockerfile").read_text())[1])
    claim = yaml.safe_load((CLUSTER / "volume.yaml").read_text())
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for group in (manifest["spec"]["headGroupSpec"], *manifest["spec"]["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        assert pod["securityContext"]["runAsUser"] == pod["securityContext"]["fsGroup"] == user
        assert [volume["persistentVolumeClaim"] for volume in pod["volumes"]] == [
            {"claimName": claim["metadata"]["name"]}
        ]


def test_the_image_looks_where_the_drivers_libraries_are_mounted():
    variables = dict(re.findall(r"^ENV (\w+)=(.*)", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE))
    assert "/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"].split(":")
    assert "compute" in variables["NVIDIA_DRIVER_CAPABILITIES"].split(",")
