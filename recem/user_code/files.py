"""Which Python files are the user's, and not a library's or recem's."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path

_RECEM = Path(__file__).resolve().parents[1]
_INSTALLED = [_RECEM, *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib", "scripts"))]


@dataclass(frozen=True)
class SourceFile:
    module: str
    path: Path
    text: str
    tree: ast.Module

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    @property
    def label(self) -> str:
        """Its path from the top of its package, which is the same wherever the project lies."""
        return "/".join(self.path.parts[-(self.module.count(".") + 1 + self.is_package) :])

    @cached_property
    def imports(self) -> list[str]:
        """The modules that it may import, also within functions."""
        package = self.module if self.is_package else self.module.rpartition(".")[0]
        depth = package.count(".") + 1 if package else 0
        modules = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level <= depth:
                parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                modules += [f"{parent}.{alias.name}" for alias in node.names]
        return modules


@lru_cache(maxsize=2**14)
def is_installed(file: str) -> bool:
    path = Path(file).resolve()
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, _INSTALLED))


def user_files(own_packages: Collection[str] = (), imported_later: Collection[str] = ()) -> dict[str, SourceFile]:
    """Return by module the user's files that are loaded, those ``imported_later``, and all that these may import.

    ``own_packages`` count as the user's although they are installed. A package with compiled parts never does.
    """
    loaded = {name: _file_of(module) for name, module in list(sys.modules.items())}
    compiled = {name.partition(".")[0] for name, file in loaded.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
    sources: dict[str, SourceFile] = {}
    seen = {"sitecustomize", "usercustomize", "__mp_main__"}
    waiting = [*loaded, *imported_later]
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in seen or package in compiled or package in ("", "recem"):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        file = loaded.get(name) or _locate(name)
        is_own = file.endswith(".py") and (package in own_packages or not is_installed(file))
        if is_own and (source := _read(name, Path(file))):
            sources[name] = source
            waiting += source.imports
    return dict(sorted(sources.items()))


def _file_of(module: object) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")  # not getattr: some modules make up any attribute
    return file if isinstance(file, str) else ""


def _locate(name: str) -> str:
    """Return the file that importing a module would run, or "" if there is none. Nothing is imported."""
    if name in sys.modules:
        return ""
    folders = None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return ""
        locations = spec.submodule_search_locations
        if locations is not None and spec.origin is None:  # a folder without __init__.py
            folders = [str(Path(folder, part)) for folder in (sys.path if folders is None else folders)]
        else:
            folders = list(locations or [])
    return (spec and spec.origin) or ""


def _read(module: str, path: Path) -> SourceFile | None:
    try:
        return _parse(module, path.resolve(), importlib.util.decode_source(path.read_bytes()))
    except (OSError, SyntaxError, ValueError):  # it was removed or broken since it was loaded, so it cannot run again
        return None


@lru_cache(maxsize=1024)
def _parse(module: str, path: Path, text: str) -> SourceFile:
    return SourceFile(module, path, text, ast.parse(text))
