"""Which columns of a user's table are its label, split, subjects, images and features."""

import re
from dataclasses import dataclass, replace

from recem.concept.data.patterns import named_column, select
from recem.concept.data.table import subjects
from recem.concept.data.table.features import is_embedding
from recem.concept.data.table.labels import label_columns
from recem.concept.data.table.splits import holds_splits
from recem.concept.settings import Data
from recem.files.cells import Table, fold


@dataclass(frozen=True)
class Roles:
    """The columns that are no concepts."""

    labels: list[str]
    split: str | None
    subjects: list[str]
    """Each as ``COLUMN`` or ``COLUMN:PATTERN``."""
    path: str | None
    ignored: list[str]
    features: list[str]

    @staticmethod
    def of(table: Table, options: Data, key: str | None, warnings: list[str]) -> "Roles":
        """``key`` is the column by which a second table was joined."""
        labels = label_columns(table, options)
        ignored = select(table, options.ignore, "data.ignore")
        is_named = options.split != Data().split
        split = named_column(table, options.split, "data.split") if is_named else table.find(options.split)
        split = None if split in ignored and not is_named else split
        named = subjects.named(table, options.subject)
        roles = Roles(labels, split, named, table.find(options.path), [*ignored, *filter(None, [key])], [])
        roles = roles._with_other_splits(table, options, warnings)
        return replace(roles, features=roles._features(table, options))

    def taken(self, table: Table) -> set[str | None]:
        subject_columns = (subjects.column_of(table, subject) for subject in self.subjects)
        return {*self.labels, self.split, *subject_columns, self.path, *self.ignored, *self.features}

    def _with_other_splits(self, table: Table, options: Data, warnings: list[str]) -> "Roles":
        """Take a column of train, val and test for the split, whatever its name. No such column is a concept."""
        taken = self.taken(table)
        others = [column for column in table.cells if column not in taken and holds_splits(table.cells[column])]
        is_all_read = not options.concepts and not table.find(options.split)
        if len(others) == 1 and is_all_read:
            warnings.append(
                f"Column {others[0]!r} is read as the split, as with --set 'data.split={others[0]}'. "
                "Name it in data.ignore to have recem split the rows."
            )
            return replace(self, split=others[0])
        if others and self.split is None:
            warnings.append(
                f"Column {others[0]!r} names splits, but recem has split the rows itself. "
                f"--set 'data.split={others[0]}' uses them."
            )
        return replace(self, ignored=[*self.ignored, *others])

    def _features(self, table: Table, options: Data) -> list[str]:
        taken = self.taken(table)
        matched = select(table, options.features, "data.features", strict=options.features != Data().features)
        features = [column for column in matched if column not in taken]
        if not features and self.path is None:
            features = [column for column in table.cells if column not in taken and is_embedding(table, column)]
        if not features:
            named_column(table, options.path, "data.path, unless data.features names columns of features")
        return sorted(features, key=_natural_order)


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if part.isdigit() else part for part in re.split(r"([0-9]+)", fold(name))]
