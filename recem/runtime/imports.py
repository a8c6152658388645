"""Acting on a module that may never be imported, without importing it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any


@contextmanager
def once_imported(name: str, action: Callable[[ModuleType], None]) -> Iterator[None]:
    """Call ``action`` with a module: now if it is loaded, and else as soon as code in the block has imported it."""
    if module := sys.modules.get(name):
        action(module)
    finder = _AfterImport(name, action)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@dataclass(eq=False)
class _AfterImport:
    name: str
    action: Callable[[ModuleType], None]

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :] if name == self.name else []
        specs = (finder.find_spec(name, path, target) for finder in later_finders)
        spec: Any = next(filter(None, specs), None)
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_act(module: ModuleType) -> None:
                load(module)
                self.action(module)

            spec.loader.exec_module = load_and_act
        return spec
