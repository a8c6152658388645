"""The workload of a ``recem.Command``."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recem.config.command import OWN_PLACEHOLDERS, Command, filled, placeholders_in, spelling_of, word_for
from recem.config.metrics import on_test
from recem.config.options import RunOptions
from recem.config.space import Value
from recem.config.study import StudySpec
from recem.errors import InputError, some, unknown
from recem.files.credentials import secrets_in
from recem.function.command.declaration import WITHOUT_SEED, CommandDeclaration
from recem.function.command.process import search_path
from recem.function.command.project import CommandCode, Project, named_files, texts_of
from recem.function.command.runner import CommandRunner
from recem.function.settings import Setting, taken_columns
from recem.function.space import FunctionSpace
from recem.function.workload import FunctionWorkload
from recem.search.protocols import Needs, Request
from recem.search.trials import Configuration
from recem.store.declaration import Declaration
from recem.store.manifest import Manifest
from recem.user_code.reads.named import SCRIPTS
from recem.user_code.reads.places import Places, Surroundings, absolute
from recem.workloads.facts import Provenance

_WHOLE_VALUE = re.compile(r"(?:[\w.+/-]+=)?\{([A-Za-z_][\w.-]*)\}")
"""A word that can only be meant as a placeholder. Other braces may be JSON or code."""


class CommandWorkload(FunctionWorkload):
    _train: Command

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._options = request.options
        if "seed" not in placeholders_in(self._train.words):
            request.notify(WITHOUT_SEED)

    def _check_train(self, study: StudySpec, space: FunctionSpace) -> None:
        if os.name != "posix":
            raise InputError("A command can be studied on Linux and macOS. On Windows, use WSL or a train function.")
        words = self._train.words
        if taken := [name for name in OWN_PLACEHOLDERS if name in space.settings]:
            raise InputError(f"recem fills in {{{taken[0]}}} itself. Give that setting another name.")
        compared = [name for values in study.compare.values() for name in values]
        chosen = dict.fromkeys([*space.searched, *space.assigned, *study.fixed, *compared])
        parents = {parent for conditions in space.when.values() for parent in conditions} - space.searched.keys()
        if unused := [name for name in chosen if name not in placeholders_in(words) and name not in parents]:
            raise InputError(
                f"The command does not use {some(unused)}, so that would change nothing. "
                f"Put {{{unused[0]}}} where the command takes it."
            )
        known = [*space.settings, *OWN_PLACEHOLDERS]
        for match in filter(None, map(_WHOLE_VALUE.fullmatch, words)):
            if match[1] not in known:
                raise unknown("setting in the command", match[1], known)
        for program in {command[0] for command in self._possible_commands()}:
            _check_program(program)

    def _spellings(self, setting: Setting) -> dict[Value, str]:
        return {setting.stored(value): spelling_of(self._train, setting.name, value) for value in setting.declared}

    def _possible_commands(self) -> list[list[str]]:
        """Return the command with the defaults, and with each other value that the study names in turn."""
        words = {name: list(self._spellings(setting).values()) for name, setting in self._settings.items()}
        defaults = {name: texts[0] for name, texts in words.items()}
        changes = [{name: text} for name, texts in words.items() for text in texts[1:]]
        return [filled(self._train.words, defaults | change) for change in ({}, *changes)]

    def _record_code(self) -> CommandCode:
        places = Places(Surroundings({}, frozenset(), absolute(self._out) if self._out else None, since=0))
        self._texts = texts_of(self._possible_commands())
        self._named = named_files(self._texts, places)
        return CommandCode(self._train.words, [file for file in self._named if file.suffix in SCRIPTS], places)

    def _describe(
        self, study: StudySpec, options: RunOptions, space: FunctionSpace, tune_each: bool
    ) -> CommandDeclaration:
        fields: dict[str, Any] = dict(super()._describe(study, options, space, tune_each))
        spellings: dict[str, dict[str, str]] = {}
        for setting in self._settings.values():
            for value, word in self._spellings(setting).items():
                if word != word_for(value):
                    spellings.setdefault(setting.column, {})[str(value)] = word
        fields |= {"workload": "command", "train_command": self._train.words, "spellings": spellings}
        fields["command"] += options.trailing_words
        return CommandDeclaration(**fields)

    def check(self, known: Sequence[Configuration]) -> Needs:
        return Needs(whole_gpu=True)

    def runner(self, manifest: Manifest) -> CommandRunner:
        study = manifest.study
        declared = {name: setting.declared for name, setting in self._settings.items()}
        return CommandRunner(
            words=self._train.words,
            settings=list(self._settings.values()),
            spellings={setting.column: self._spellings(setting) for setting in self._settings.values()},
            objectives=[study.metric(name) for name in study.objectives],
            named_metrics=self._named_metrics(study),
            texts=self._texts,
            scripts={} if self._options.allow_code_change else self.code.hashes,
            secrets=[*secrets_in(declared), *secrets_in(shlex.join(self._train.words))],
            project=Project.in_place() if self._options.in_process else Project.of(self._named),
            provenance=Provenance(manifest.history.code_id, self._packages),
            surroundings=self._surroundings(),
        )

    def _named_metrics(self, study: Declaration) -> list[str]:
        """Return the metrics that the study names and their test twins, as the command would print them."""
        columns = [*study.objectives, *study.show, *study.margins, *(metric.name for metric in study.metrics)]
        columns += [*(rule.metric for rule in study.requirements), *(claim["metric"] for claim in study.claims)]
        renamed = {self._metric_column(name): name for name in taken_columns(self._settings.values())}
        names = [renamed.get(column, column) for column in columns]
        return list(dict.fromkeys([*names, *map(on_test, names)]))


def _check_program(program: str) -> None:
    if shutil.which(program, path=search_path()):
        return
    if Path(program).is_file():
        raise InputError(
            f"{program} cannot be run by that name. Begin the command with its interpreter, such as python."
        )
    message = f"The command's program {program!r} was not found."
    if " " in program:
        message += " Give the command's words one by one, without quotes around them all."
    elif "=" in program:
        message += " It runs without a shell, so begin it with env to set a variable."
    raise InputError(message)
