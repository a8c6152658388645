"""What a study of a training function declares beyond any other: how its settings are stored, and when they count."""

import ast
from typing import Any, Self

from pydantic import Field

from recem.config.conditions import Conditions, condition_texts, inactive_settings
from recem.config.space import Point
from recem.store.declaration import Declaration


class FunctionDeclaration(Declaration):
    subject = "a training function"
    editable = (*Declaration.editable, "literals")

    workload: str = "function"
    literals: dict[str, list[str]]
    """For each column, the texts that stand for a Python literal, such as None or a tuple."""
    when: Conditions = Field(default_factory=dict)
    """The conditions, in stored columns and values."""

    def inactive(self, point: Point) -> set[str]:
        """Return the settings of a configuration whose conditions are not met."""
        return inactive_settings(self.when, {column: [value] for column, value in super().values(point).items()})

    def values(self, point: Point) -> Point:
        """Return every setting of a configuration. An inactive one has its default."""
        return super().values(point) | {column: self.defaults[column] for column in self.inactive(point)}

    def identity(self, other: Self) -> dict[str, object]:
        return super().identity(other) | {"when": "; ".join(sorted(condition_texts(self.when))) or "absent"}

    def as_given(self, point: Point) -> dict[str, Any]:
        """Return stored settings under the user's names and values. What is no literal, like a class, stays text."""
        return {
            self.names[column]: ast.literal_eval(str(value)) if value in self.literals.get(column, ()) else value
            for column, value in point.items()
        }
