"""What a study of a command has to say beyond one of a function."""

import shlex
from collections.abc import Mapping
from typing import Any

from recem.analysis.vocabulary import Vocabulary
from recem.config.command import placeholders_in
from recem.config.space import Point
from recem.function.command.declaration import WITHOUT_SEED, CommandDeclaration
from recem.function.findings import FunctionFindings


class CommandFindings(FunctionFindings):
    vocabulary = Vocabulary(curves_source="What the command printed, with a step for each line.")
    study: CommandDeclaration
    to_use_the_seed = "give the command {seed}, and have it seed its training with that"
    how_to_report = "have the command print, after each epoch,"

    @property
    def setting(self) -> str:
        return "the given command and its data"

    def limits(self) -> list[str]:
        return super().limits() + ([] if self.study.takes_seed else [WITHOUT_SEED])

    def workload_facts(self) -> dict[str, str]:
        return {"Command": shlex.join(self.study.train_command)}

    def command(self, point: Point, trial: Mapping[str, Any] | None = None) -> str:
        seed = 0 if trial is None else int(trial["seed"])
        # Each training gets a folder of its own, or it might go on from another's checkpoint.
        folder = f"runs/trained-{self.study.config_id(self.study.values(point))[:8]}-{seed}"
        line = shlex.join(self.study.words(point, seed, folder))
        return f"mkdir -p {folder} && {line}" if "folder" in placeholders_in(self.study.train_command) else line
