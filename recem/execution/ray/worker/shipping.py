"""Takes the user's code to the workers, whose nodes need not have the user's files."""

import inspect
import io
import os
import sys
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from ray import cloudpickle

from recem.errors import InputError
from recem.search.protocols import TrialRunner
from recem.user_code.fingerprint import UserCode
from recem.user_code.objects import is_own
from recem.user_code.state.snapshots import is_cached_function


@dataclass(frozen=True)
class Shipment:
    runner: bytes
    """The trial runner, pickled with the user's functions and classes by value, as the driver has loaded them."""
    sources: dict[str, tuple[Path, str]]
    """The path and text of each of the user's modules, for the imports that happen within a function."""
    folder: Path

    @staticmethod
    def pack(runner: TrialRunner, code: UserCode) -> "Shipment":
        registered = cloudpickle.list_registry_pickle_by_value()
        loaded = [sys.modules[name] for name in code.files if name in sys.modules and name not in registered]
        by_value = [module for module in loaded if module.__name__ in code.files]
        for module in by_value:
            cloudpickle.register_pickle_by_value(module)
        try:
            _Pickler(pickled := io.BytesIO(), code.files).dump(runner)
        except Exception as error:
            raise InputError(
                f"Your code cannot be sent to the workers: {error}. Create that object within the function that "
                "uses it, or run with --address none."
            ) from None
        finally:
            for name in cloudpickle.list_registry_pickle_by_value() - registered:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
        sources = {name: (file.path, file.text) for name, file in code.files.items() if name != "__main__"}
        return Shipment(pickled.getvalue(), sources, Path.cwd())

    def enter_folder(self) -> None:
        """Change to the driver's working folder if this node has it, so that relative paths mean the same."""
        if self.folder.is_dir():
            os.chdir(self.folder)

    def unpack(self) -> TrialRunner:
        self.enter_folder()
        sys.meta_path.insert(0, _ShippedModules(self.sources))
        return cloudpickle.loads(self.runner)


class _Pickler(cloudpickle.Pickler):
    """Pickles the user's cached functions by value too. A worker could not look one up in a script or a notebook."""

    def __init__(self, file: io.BytesIO, modules: Container[str]) -> None:
        super().__init__(file)
        self._modules = modules

    def reducer_override(self, value: Any) -> Any:
        if is_cached_function(value) and is_own(inspect.unwrap(value), self._modules):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, cached_property):  # it holds a lock before Python 3.12
            return cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def _cached(function: Callable, parameters: dict[str, Any]) -> Callable:
    return lru_cache(**parameters)(function)


class _ShippedModules(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports the driver's text of a module, even where the node has an older or a newer file."""

    def __init__(self, sources: dict[str, tuple[Path, str]]) -> None:
        self._paths = {name: str(path) for name, (path, _) in sources.items()}
        self._texts = {str(path): text for path, text in sources.values()}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._paths:
            return spec_from_file_location(name, self._paths[name], loader=self)
        submodules = [(submodule, file) for submodule, file in self._paths.items() if submodule.startswith(f"{name}.")]
        if not submodules:
            return None
        submodule, file = submodules[0]  # in a folder without __init__.py
        depth = submodule.count(".") - name.count(".") - (0 if file.endswith("__init__.py") else 1)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(Path(file).parents[depth])]
        return spec

    def get_filename(self, fullname: str | None = None) -> str:
        return self._paths[str(fullname)]

    def get_data(self, path: str) -> bytes:
        return self._texts[path].encode() if path in self._texts else Path(path).read_bytes()
