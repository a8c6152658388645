"""A record of the user's code, which keys cached stages and tells whether a stored study may be resumed."""

import platform
import sys
import time
from collections.abc import Iterable, Mapping
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, packages_distributions, version

from recem.cache.hashing import digest, trial_code_digest
from recem.user_code.files import user_files
from recem.user_code.objects import ObjectHashes
from recem.user_code.statements import file_hash, side_effects_hash
from recem.version import __version__

CHANGES_ITSELF = "changes while trials run"
"""The stand-in for the hash of a counter, a log or a cache, whose value says nothing about an edit."""
_EMPTY_HASH = digest([])


class UserCode:
    """The user's files and definitions that a study depends on, with their hashes.

    ``roots`` are the functions and classes that trials run, by what they are to the study.
    """

    def __init__(self, roots: Mapping[str, object]) -> None:
        self.roots = dict(roots)
        self.recorded_at = time.time()
        own_packages = {_package(root) for root in roots.values()} - {"__main__", *sys.stdlib_module_names}
        self.files = user_files(own_packages)
        objects = ObjectHashes(roots, self.files)
        if objects.imports - sys.modules.keys() - self.files.keys():  # what a notebook's function imports when it runs
            self.files = user_files(own_packages, objects.imports)
        self._values = _joined(objects.values)
        self._imports = objects.imports
        self.classes = [definition for definition in objects.definitions if isinstance(definition, type)]
        self.functions = [definition for definition in objects.definitions if not isinstance(definition, type)]
        self.hashes = {file.label: file_hash(file) for file in self.files.values()}
        """The hash, by label, of each file and of each function, class and variable that the roots can reach."""
        self.hashes |= self._values | _joined(objects.code)

    @property
    def digest(self) -> str:
        """One short hash of all the hashes. A script that only declares a study adds nothing to it."""
        return _short(self.hashes)

    @property
    def digest_without_roots(self) -> str:
        """The same for the code that may bear on a trial which runs none of the roots, as a patch to a library does.

        Of a file with a definition that the roots reach, only the side effects count.
        """
        defining = {definition.__module__ for definition in (*self.classes, *self.functions)}
        files = self.files.values()
        return _short(
            {file.label: (side_effects_hash if file.module in defining else file_hash)(file) for file in files}
        )

    def edited_since(self, before: Mapping[str, str]) -> list[str]:
        """Return the labels whose hashes are not the stored ones. A store may have hashes that include the layout."""
        labels = edited(before, self.hashes)
        if not labels:
            return []
        objects = ObjectHashes(self.roots, self.files, with_layout=True)
        with_layout = _joined(objects.values) | _joined(objects.code)
        return [label for label in labels if before[label] != with_layout.get(label)]

    def changed_since_recorded(self) -> set[str]:
        """Return the variables whose values differ by now. Only the trials can have changed them."""
        now = _joined(ObjectHashes(self.roots, self.files).values)
        return {label for label, value in self._values.items() if now.get(label) != value}

    def libraries(self) -> list[str]:
        """Return the installed packages that the roots use."""
        modules = {name.partition(".")[0] for name in self._imports}
        modules -= {"", "recem", *sys.stdlib_module_names, *self.files}
        if not modules:  # the look-up takes a second
            return []
        return sorted({name for module in modules for name in _distributions().get(module, ())})


def edited(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the labels whose hashes differ. What was added or removed shows in the hash of whatever refers to it."""
    return [label for label in now if before.get(label, now[label]) not in (now[label], CHANGES_ITSELF)]


def package_versions(packages: Iterable[str]) -> dict[str, str]:
    return {"recem": __version__} | {package: _version(package) for package in sorted(packages)}


def versions_text(packages: Iterable[str]) -> str:
    """Return the versions for a trial's row. recem's has a hash of its code, which can change between releases."""
    versions = package_versions(packages) | {"python": platform.python_version()}
    versions["recem"] += f"+{trial_code_digest()[:8]}"
    return ", ".join(f"{name} {number}" for name, number in versions.items())


@cache
def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"


_distributions = cache(packages_distributions)


def _package(root: object) -> str:
    root = getattr(root, "definition", root)  # of a policy
    while isinstance(root, partial):
        root = root.func
    return str(getattr(root, "__module__", "")).partition(".")[0]


def _short(hashes: Mapping[str, str]) -> str:
    return digest({label: value for label, value in hashes.items() if value != _EMPTY_HASH})[:16]


def _joined(hashes: Mapping[str, list[str]]) -> dict[str, str]:
    return {label: digest(parts) for label, parts in hashes.items()}
