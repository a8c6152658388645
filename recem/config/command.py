"""A program as the training function."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from recem.config.storable import check_all_storable
from recem.errors import InputError

OWN_PLACEHOLDERS = ("seed", "folder")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}]+)\}")  # ${NAME} belongs to Hydra, or to a shell that the command starts


class Command:
    """A program to study as it is, given as a study's ``train``. Its metrics are read from its output.

    Args:
        words: The command, as a list of words or as a text that is split as a shell would split it. It runs without a
            shell. Within a word, ``{NAME}`` stands for a setting, ``{seed}`` for the trial's seed, and ``{folder}`` for
            the trial's own folder.

    Example:
        >>> Command("python train.py --lr {lr} --seed={seed}").words
        ['python', 'train.py', '--lr', '{lr}', '--seed={seed}']
    """

    recem_workload = "command"

    def __init__(self, words: str | Sequence[str | os.PathLike]) -> None:
        try:
            self.words: list[str] = shlex.split(words) if isinstance(words, str) else list(map(word_for, words))
        except (ValueError, TypeError) as error:
            raise InputError(f"A command is a text or a list of words, and {words!r} is not: {error}.") from None
        if not self.words or any("\0" in word for word in self.words):
            raise InputError(f"A command begins with a program, and has no null character; got {words!r}.")
        check_all_storable(self.words, "The command")
        self._spellings: dict[tuple[str, Any], str] = {}
        """By setting and value, the word that was typed for it on the command line."""

    def __repr__(self) -> str:
        return f"Command({self.words!r})"


def spell_as(command: Command, setting: str, value: Any, word: str) -> None:
    """Have a command given a value in the form in which it was first typed, such as ``1.10`` or ``1e-3``."""
    command._spellings.setdefault((setting, value), word)


def spelling_of(command: Command, setting: str, value: Any) -> str:
    typed = command._spellings.get((setting, value)) if isinstance(value, int | float) else None
    return typed or word_for(value)


def word_for(value: Any) -> str:
    """Write a value for a command. Numbers get no exponent: argparse takes -1e-05 for a flag, and YAML for a text."""
    if isinstance(value, float) and 1e-30 < abs(value) < 1:
        return f"{Decimal(str(value)):f}"
    return str(value)


def placeholders_in(words: Sequence[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def filled(words: Sequence[str], texts: Mapping[str, str]) -> list[str]:
    """Return the words with each known placeholder replaced. What a text brings is not looked at again."""
    return [_PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), word) for word in words]
