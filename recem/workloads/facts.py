"""What every trial's row says of where and how it ran."""

import socket
import time
from dataclasses import dataclass
from typing import Any

from recem.runtime import machine
from recem.search.protocols import Slot
from recem.user_code.fingerprint import versions_text


@dataclass(frozen=True)
class Provenance:
    code: str
    """A hash of the user's code."""
    packages: list[str]

    def facts(self) -> dict[str, str]:
        """Return the row's ``code`` and ``versions``. The versions are those of this process, which ran the trial."""
        return {"code": self.code, "versions": versions_text(self.packages)}


def machine_facts(slot: Slot, started: float) -> dict[str, Any]:
    return {
        "seconds": time.monotonic() - started,
        "node": socket.gethostname(),
        "hardware": machine.describe(slot.device),
        "world_size": slot.size,
        "threads": slot.threads,
    }
