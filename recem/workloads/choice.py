"""Which workload a study has."""

from recem.config.options import RunOptions
from recem.config.study import Study
from recem.errors import Notify
from recem.search.resolved import ResolvedStudy
from recem.store.files import Folder
from recem.store.store import Store


def resolve_study(study: Study, options: RunOptions, notify: Notify) -> ResolvedStudy:
    """Read the data and check the declaration. Each workload is imported only when needed, as that takes seconds."""
    if study.train is not None:
        from recem.workloads.function.workload import FunctionWorkload

        folder = Folder(options.out or f"runs/{study.name}")
        store = Store.find(folder)
        workload = FunctionWorkload(study, options, store.study if store else None, folder.local, notify)
        return ResolvedStudy(options, folder, workload)

    from recem.workloads.concept.workload import ConceptWorkload

    folder = Folder(options.out or f"runs/{study.name}-{options.dataset or study.dataset}")
    store = Store.find(folder)
    stored = store.study if store and store.study.workload == "concept" else None
    return ResolvedStudy(options, folder, ConceptWorkload(study, options, stored, notify))
