"""What a study of a training function declares beyond any other: how its settings are stored."""

import ast
from typing import Any

from recem.config.space import Point
from recem.store.declaration import Declaration


class FunctionDeclaration(Declaration):
    subject = "a training function"
    editable = (*Declaration.editable, "literals")

    workload: str = "function"
    literals: dict[str, list[str]]
    """For each column, the texts that stand for a Python literal, such as None or a tuple."""

    def as_given(self, point: Point) -> dict[str, Any]:
        """Return stored settings under the user's names and values. What is no literal, like a class, stays text."""
        return {
            self.names[column]: ast.literal_eval(str(value)) if value in self.literals.get(column, ()) else value
            for column, value in point.items()
        }
