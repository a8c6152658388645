import pickle
import shutil
import subprocess
import sys
import threading

import pytest

from recem import InputError
from recem.execution.ray.worker.shipping import Shipment
from recem.user_code.fingerprint import UserCode
from recem.user_code.scripts import load_script

FILES = {
    "main.py": """
import helper
helper.GAIN = 3

def train():
    from kit.parts import late
    return helper.scale(helper.loaded()) + late.OFFSET
""",
    "helper.py": "import functools\nGAIN = 1\n"
    "@functools.cache\ndef loaded():\n    return 2\ndef scale(x):\n    return GAIN * x\n",
    "kit/parts/__init__.py": "",
    "kit/parts/late.py": "from .later import OFFSET\n",
    "kit/parts/later.py": "OFFSET = 10\n",
}


def test_code_runs_where_none_of_its_files_are(tmp_path):
    project = tmp_path / "project"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    train = load_script(project / "main.py").train
    shipment = pickle.dumps(Shipment.pack(train, UserCode({"train": train})))
    shutil.rmtree(project)
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).unpack()())"
    assert subprocess.check_output([sys.executable, "-c", program], input=shipment) == b"16\n"


def test_what_cannot_travel_is_named():
    lock = threading.Lock()

    def train():
        return lock

    with pytest.raises(InputError, match=r"cannot be sent to the workers: .*lock.* --address none"):
        Shipment.pack(train, UserCode({"train": train}))
