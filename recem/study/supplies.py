"""Puts the data and users' models where trials on any node can fetch them."""

import re
import sys
import uuid
from functools import partial

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recem.cache import cache_root
from recem.data.dataset import Dataset
from recem.errors import InputError
from recem.models import registry
from recem.settings import Settings
from recem.study import nodes
from recem.study.extraction import spread_extract
from recem.study.keeper import StageKeeper
from recem.study.watcher import Watcher
from recem.training.inputs import inputs_key, prepare


class Supplies:
    def __init__(self, study: str, dataset: Dataset, watcher: Watcher, on_gpu: bool) -> None:
        self.dataset, self.watcher = dataset, watcher
        self.extractor = partial(spread_extract, on_gpu=on_gpu)
        self.name = f"recem-{re.sub(r'[^A-Za-z0-9_]+', '-', study)}-{uuid.uuid4().hex[:6]}-keeper"
        self.backbone: dict[str, str] | None = None
        """The name and weights hash of the first backbone asked for."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"name": self.name, "num_cpus": 0, "scheduling_strategy": here, "max_concurrency": 100_000}
        self.keeper = ray.remote(StageKeeper).options(**options).remote(cache_root() / "stages")
        self._models = self.keeper.share.remote("models", _own_models())
        self._ready: set[str] = set()

    def inputs(self, settings: Settings, final: bool) -> str:
        """The name under which the keeper has a trial's inputs. Only a ``final`` trial's hold test data."""
        key = inputs_key(settings)
        if key not in self._ready:
            inputs = prepare(self.dataset, settings, self.extractor)
            self.backbone = self.backbone or inputs.description["backbone"]
            parts = {f"{key}-True": inputs, f"{key}-False": inputs.for_search()}
            # Waited for only now, so that the keeper starts while the features are prepared.
            if not ray.wait([self._models], timeout=nodes.START_SECONDS)[0]:
                self.watcher.notify(nodes.why_idle())
            ray.get([self._models, *(self.keeper.share.remote(name, [ray.put(part)]) for name, part in parts.items())])
            self._ready.add(key)
        return f"{key}-{final}"


def _own_models() -> bytes:
    """Pickled by value, since the user's files are on no other node."""
    for model in registry.OWN.values():
        for base in model.__mro__:
            module = sys.modules.get(base.__module__)
            file = getattr(module, "__file__", None)
            if (
                file
                and "-packages" not in file
                and not base.__module__.startswith("recem.")
                and base.__module__ != "abc"
            ):
                ray.cloudpickle.register_pickle_by_value(module)
    try:
        return ray.cloudpickle.dumps((registry.OWN, registry.SOURCES))
    except (TypeError, ray.cloudpickle.pickle.PicklingError) as error:
        raise InputError(f"Your model cannot be sent to the workers: {error}") from None
