"""What a study of a command declares beyond one of a function: the command's words."""

from recem.config.command import filled, placeholders_in, word_for
from recem.config.space import Point
from recem.function.declaration import FunctionDeclaration
from recem.store.declaration import Location

WITHOUT_SEED = (
    "The command has no {seed}. If it fixes a seed of its own, repeated trials are copies, so they give no interval or "
    "too narrow a one, and a gain may hold for that seed alone. If it does not, the intervals hold, but they are wider "
    "than paired seeds would make them, and no trial can be repeated exactly."
)


class CommandDeclaration(FunctionDeclaration):
    subject = "a training command"
    reader = "command"
    editable = (*FunctionDeclaration.editable, "train_command", "spellings", "command")

    workload: str = "command"
    train_command: list[Location]
    """The command's words, with their placeholders."""
    spellings: dict[str, dict[str, Location]]
    """For each column, the words for those stored values that are written otherwise in the command."""

    @property
    def takes_seed(self) -> bool:
        return "seed" in placeholders_in(self.train_command)

    def words(self, point: Point, seed: int, folder: str) -> list[str]:
        """Return the command that trains a configuration."""
        texts = {
            self.names[column]: self.spellings.get(column, {}).get(str(value), word_for(value))
            for column, value in self.values(point).items()
        }
        return filled(self.train_command, texts | {"seed": str(seed), "folder": folder})
