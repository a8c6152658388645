"""How a command prints its result, and how it fails."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn


def to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fail(text: str, code: int) -> NoReturn:
    to_stderr(f"Error: {text}")
    raise SystemExit(code)


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """Send standard output to standard error, so that what libraries and users print does not mix with the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)  # compiled code writes to the descriptor
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def show(result: Mapping[str, Any], lines: list[str], as_json: bool) -> None:
    from recem.records import strict_json

    print(json.dumps(strict_json(result)) if as_json else "\n".join(lines))
