"""What a running study tells whoever started it."""

from typing import Any, Protocol


class Watcher(Protocol):
    def notify(self, text: str) -> None: ...

    def progress(self, summary: dict[str, Any]) -> None: ...
