"""Every test runs with a private home and cache, and with Ray's outside look-ups switched off."""

import atexit
import gc
import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

gc.set_threshold(20_000)  # as the `recem` command does
SCRATCH = Path(tempfile.mkdtemp(prefix="rt"))  # short: Ray's socket paths must fit in 107 bytes
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)
(SCRATCH / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))  # downloaded backbones stay where they are
os.environ.pop("RAY_ADDRESS", None)
SITE = Path(__file__).with_name("site")
runpy.run_path(str(SITE / "sitecustomize.py"))
os.environ.update(
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # as in an activated environment
    PYTHONPATH=os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")])),
    HOME=str(SCRATCH),
    RAY_TMPDIR=str(SCRATCH),
    RECEM_CACHE=str(SCRATCH / "cache"),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_GRAFANA_HOST="DISABLED",
    RAY_worker_niceness="0",  # Ray lowers its workers' priority, and the tests beside them would starve them
    AWS_EC2_METADATA_DISABLED="true",
    OMP_NUM_THREADS="1",
)


def pytest_addoption(parser):
    parser.addoption("--pretend-gpu", action="store_true", help="run the gpu tests on the pretend device")


@pytest.fixture(scope="session", autouse=True)
def _pretend_gpu(request):
    if not request.config.getoption("pretend_gpu"):
        yield
        return
    from pretend_cuda import pretend_cuda

    with pretend_cuda():
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    import torch

    pretends = config.getoption("pretend_gpu")
    for item in items:
        if item.get_closest_marker("gpu") and not (pretends or torch.cuda.is_available()):
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        if item.get_closest_marker("real_gpu") and pretends:
            item.add_marker(pytest.mark.skip(reason="it needs what the pretend device lacks"))
        if item.get_closest_marker("ray"):  # a file's tests share its cluster, so they share a process
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RECEM_TEST_DATA"):
        pytest.skip("RECEM_TEST_DATA is not set")
    return Path(os.environ["RECEM_TEST_DATA"]).resolve()


@pytest.fixture(autouse=True)
def _end_started_processes():
    """A driver that a failed test left running would hold the cluster for the next."""
    from helpers import STARTED

    yield
    while STARTED:
        STARTED.pop().kill()


@pytest.fixture(autouse=True)
def _forget_users_code():
    """What one test registers or imports must not reach the next."""
    from recem.concept import registry

    path = list(sys.path)
    yield
    for kind in registry._REGISTRIES:
        kind.own = {}
    sys.path[:] = path
    for name, module in list(sys.modules.items()):
        if "/pytest-of-" in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def _every_figure(request, monkeypatch):
    """See `site/sitecustomize.py`."""
    if request.node.get_closest_marker("every_figure"):
        monkeypatch.setenv("TEST_EVERY_FIGURE", "1")


@pytest.fixture
def cli(capsys):
    """Runs `recem` in this process, and returns its exit code, stdout and stderr."""
    from recem.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def analyze(cli, tmp_path):
    """Saves a DataFrame and runs `recem analyze` on it. Returns the summary, or the exit code and the message."""

    def run(table, *flags, **options):
        table.to_csv(tmp_path / "trials.csv", **options)
        code, output, error = cli("analyze", tmp_path / "trials.csv", "--out", tmp_path / "report", "--json", *flags)
        return json.loads(output) if code == 0 else (code, error)

    return run


@pytest.fixture(scope="module")
def session():
    """Two nodes, and a session on them in this process."""
    import ray
    from ray.cluster_utils import Cluster

    from recem.runtime.isolation import process_preserved

    nodes = Cluster()
    try:
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False)
        with process_preserved():  # Ray sets PYTHONBREAKPOINT, which later tests would inherit
            ray.init(nodes.address, log_to_driver=False)
            yield ray
    finally:
        ray.shutdown()
        nodes.shutdown()
