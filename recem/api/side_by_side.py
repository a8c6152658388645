"""Setting stored studies side by side."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from recem.analysis.side_by_side import MOST_STUDIES, SideBySide
from recem.api.workloads import findings_of, open_store
from recem.config.metrics import MarginsGiven
from recem.errors import InputError
from recem.files.credentials import without_credentials
from recem.files.folder import Folder
from recem.report.document import Document
from recem.report.pages.side_by_side import side_by_side_report
from recem.report.render.writing import write
from recem.store.store import Store


def compare(locations: Sequence[str], out: str, metric: str | None, margin: MarginsGiven) -> tuple[Document, str]:
    """Write the comparison's report, and return it with the path of its page. The studies are only read."""
    if not 2 <= len(locations) <= MOST_STUDIES:
        raise InputError(f"Give 2 to {MOST_STUDIES} studies to compare; got {len(locations)}.")
    folder = Folder(out)
    if folder.read("study.json") is not None:
        raise InputError(f"{out} holds a study. Choose another --out.")
    stores = [open_store(location) for location in locations]
    studies = {label: findings_of(store, margin) for label, store in zip(_labels(stores), stores, strict=True)}
    document = side_by_side_report(SideBySide(studies, metric))
    write(document, folder)
    return document, folder.name("index.html")


def _labels(stores: list[Store]) -> list[str]:
    """Return a label for each study: as few of the last parts of their paths as tell them apart."""
    places = [str(store.folder.local.resolve() if store.folder.local else store.folder.location) for store in stores]
    paths = [PurePosixPath(without_credentials(place).partition("?")[0]).parts for place in places]
    for length in range(1, max(map(len, paths)) + 1):
        labels = ["/".join(parts[-length:]) for parts in paths]
        if len(set(labels)) == len(labels):
            return labels
    raise InputError("The same study is given twice.")
