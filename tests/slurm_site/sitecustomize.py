"""Ray learns its own address from the route to a public server. Here it takes the route to the first node."""

import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader


class Loader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        own_address = module.node_ip_address_from_perspective
        first_node = os.environ["TEST_FIRST_NODE"]
        module.node_ip_address_from_perspective = lambda address=None: own_address(address or first_node)


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
