"""Which workload a study has."""

from recem.config.options import RunOptions
from recem.config.study import Study
from recem.errors import Notify
from recem.files.folder import Folder
from recem.search.resolved import ResolvedStudy
from recem.store.store import Store


def resolve_study(study: Study, options: RunOptions, notify: Notify) -> ResolvedStudy:
    """Read the data and check the declaration. Each workload is imported only when needed, as that takes seconds."""
    if study.train is not None:
        from recem.function.workload import FunctionWorkload

        folder = Folder(options.out or f"runs/{study.name}")
        store = Store.find(folder)
        workload = FunctionWorkload(study, options, store.study if store else None, folder.local, notify)
        return ResolvedStudy(options, folder, workload)

    from recem.concept.workload.workload import ConceptWorkload

    folder = Folder(options.out or f"runs/{study.name}-{options.dataset or study.dataset}")
    store = Store.find(folder)
    stored = store.study if store and store.study.workload == "concept" else None
    return ResolvedStudy(options, folder, ConceptWorkload(study, options, stored, notify))
