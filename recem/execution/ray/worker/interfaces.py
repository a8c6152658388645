"""The network interface on which the ranks of a trial talk."""

import os

import psutil


def choose_interface(address: str) -> None:
    """Have gloo and NCCL use the interface with this address, unless the user has chosen one.

    gloo would go by the host's name, which Debian and Ubuntu map to 127.0.1.1.
    """
    for name, addresses in psutil.net_if_addrs().items():
        if any(assigned.address == address for assigned in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")  # without the sign, eth1 would match eth10
            return
