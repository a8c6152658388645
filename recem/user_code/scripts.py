"""Loading a user's Python files: studies, models and data sets."""

import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from recem.config.study import StudySpec
from recem.errors import InputError, unknown

_MODULE_PREFIX = "recem_script_"
_loading: list[Path] = []


def is_being_loaded() -> bool:
    """Return whether a command is reading a user's file, which must then not start a study of its own."""
    return bool(_loading)


def load_script(file: Path) -> ModuleType:
    """Run a file as a module. Its folder comes first on the path, as under ``python FILE``."""
    name = _MODULE_PREFIX + file.stem.replace(".", "_")
    spec = importlib.util.spec_from_file_location(name, file.resolve())
    if not file.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{file} is not a Python file.")
    sys.path.insert(0, str(file.resolve().parent))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    _loading.append(file)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        place = f"{file}, line {lines[-1]}" if lines else str(file)
        raise InputError(f"{place}: {kind}{error}") from None
    finally:
        _loading.pop()
    return module


def load_scripts(files: list[Path] | None) -> None:
    for file in files or []:
        load_script(file)


def load_study(name: str) -> tuple[StudySpec, Path]:
    """Return the study in a file, or the built-in one of that name, with its file."""
    package = Path(__file__).parents[1]
    folder = package / "_studies" if (package / "_studies").is_dir() else package.parent / "studies"
    built_in = {file.stem: file for file in sorted(folder.glob("*.py"))}
    if name not in built_in and not name.endswith(".py"):
        raise unknown("study", name, built_in)
    file = built_in.get(name, Path(name))
    studies = [value for value in vars(load_script(file)).values() if isinstance(value, StudySpec)]
    if len(studies) != 1:
        raise InputError(f"{file} must declare one recem.Study at its top level; it has {len(studies)}.")
    return studies[0], file
