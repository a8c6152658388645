"""Loaded by every Python process that the tests start. It changes a few modules as they are imported."""

import os
import sys
from importlib.machinery import PathFinder


def ask_the_head(network_utils):
    """Ray finds a node's address by pointing a socket at a public server; on a test host, at the head."""
    ask = network_utils.node_ip_address_from_perspective
    network_utils.node_ip_address_from_perspective = lambda address=None: ask(address or os.environ["TEST_HEAD"])


def draw_once(pictures):
    """Most tests write a report only to read its words. They draw each figure once, and not in all four forms."""
    files_of = pictures.files_of

    def once(figure):
        if os.environ.get("TEST_EVERY_FIGURE"):
            return files_of(figure)
        return dict.fromkeys(figure.files().values(), b"") | {figure.files()["SVG"]: pictures.svg(figure).encode()}

    pictures.files_of = once


def compute_on_the_cpu(devices):
    """A GPU that a node only declares then passes its check, and its trials compute on the CPU."""
    devices.checked_gpu = lambda index=0: devices.CPU
    devices.fast_precision = lambda gpu: "bf16"
    devices.torch.cuda.set_device = lambda device: None


CHANGES = {"recem.report.render.pictures": draw_once}
if "TEST_HEAD" in os.environ:
    CHANGES["ray._common.network_utils"] = ask_the_head
if "TEST_GPUS_ARE_CPUS" in os.environ:
    CHANGES["recem.runtime.devices"] = compute_on_the_cpu


class AfterImport:
    def find_spec(self, name, path, target=None):
        if name not in CHANGES:
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_change(module):
            load(module)
            CHANGES[name](module)

        spec.loader.exec_module = load_and_change
        return spec


sys.meta_path.insert(0, AfterImport())
