"""Loaded on the test hosts. Ray finds a node's address by pointing a socket at a public server; here, at the head."""

import os
import sys
from importlib.machinery import PathFinder


class AskTheHead:
    def find_spec(self, name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_redirect(module):
            load(module)
            ask = module.node_ip_address_from_perspective
            module.node_ip_address_from_perspective = lambda address=None: ask(address or os.environ["TEST_HEAD"])

        spec.loader.exec_module = load_and_redirect
        return spec


sys.meta_path.insert(0, AskTheHead())
