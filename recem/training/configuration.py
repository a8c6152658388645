"""From what a user chose to full settings, and which of those have any effect."""

from recem.errors import InputError, unknown
from recem.models.registry import OWN, model_class
from recem.settings import DEFAULTS, Settings, Value, Values, paper_preset, paper_preset_by_model, parse

_MODEL_SECTIONS = ("model.", "loss.", "beta.", "custom.")
_ARCHITECTURE = {"realigner.layers", "realigner.width", "realigner.dropout"}


def custom_defaults() -> dict[str, Value]:
    """The settings that users' models declare."""
    return {k: v for model in OWN.values() for k, v in model.defaults.items() if k.startswith("custom.")}


def typed(values: Values) -> dict[str, Value]:
    """The same settings, checked, with text turned into each one's type."""
    flat = parse(values, custom_defaults()).flat()
    return {name: flat[name] for name in values}


def chosen_values(dataset: str, preset: str | None, values: Values, for_model: bool = True) -> dict[str, Value]:
    """A preset's settings, under those given by name. Without ``for_model``, only those for every kind of model."""
    if preset is None:
        return dict(values)
    if preset != "paper":
        raise unknown("preset", preset, ["paper"])
    variant = str(values.get("data.variant", ""))
    by_model = paper_preset_by_model(dataset, variant) if for_model else {}
    return {**paper_preset(dataset, variant), **by_model.get(str(values.get("model.kind")), {}), **values}


def model_defaults(kind: str, suited: Values) -> dict[str, Value]:
    """What a kind of model puts in place of the defaults that are ``suited`` to the data."""
    own = dict(model_class(kind).defaults)
    if "train.epochs" in suited and "train.epochs" in own:  # small data and a slow model each ask for more epochs
        own["train.epochs"] = max(int(suited["train.epochs"]), int(own["train.epochs"]))
    return own


def resolve(chosen: Values, suited: Values | None = None) -> Settings:
    """General defaults, then those ``suited`` to the data, then the model's, then what was ``chosen``."""
    suited = suited or {}
    kind = str(chosen.get("model.kind", suited.get("model.kind", DEFAULTS["model.kind"])))
    model = model_class(kind)
    settings = parse({**suited, **model_defaults(kind, suited), **chosen}, custom_defaults())
    learns_policy = hasattr(model, "policy_scores")
    if "learned" in (settings.intervention.policy, settings.realigner.policy) and not learns_policy:
        raise InputError(f"The learned policy needs model.kind=intcem, not {settings.model.kind}.")
    if trains_jointly(settings) and not (learns_policy and settings.realigner.kind == "mlp"):
        raise InputError("realigner.fit_on=joint needs model.kind=intcem and realigner.kind=mlp.")
    return settings


def trains_jointly(settings: Settings) -> bool:
    return settings.realigner.kind != "none" and settings.realigner.fit_on == "joint"


def active(settings: Settings) -> dict[str, Value]:
    """The settings that bear on a trial. The others are null in the store, and cannot be searched."""
    model, realigner = model_class(settings.model.kind), settings.realigner
    used = model.uses(settings) | {"model.kind"} | {name for name in model.defaults if name.startswith("custom.")}
    flat = settings.flat()
    idle = {name for name in flat if name.startswith(_MODEL_SECTIONS) and name not in used}
    own = {name for name in flat if name.startswith("realigner.")} - {"realigner.kind"}
    for condition, names in (
        (realigner.kind == "none", own),
        (realigner.fit_on == "joint", own - _ARCHITECTURE - {"realigner.fit_on", "realigner.input"}),
        (realigner.fit_on != "folds", {"realigner.folds"}),
        (realigner.kind != "mlp", {"realigner.dropout", "realigner.states"}),
        (settings.train.optimizer != "sgd", {"train.momentum"}),
        ("beta.warmup" not in used, {"train.keep"}),
        (settings.train.engine == "torch", {"train.zero"}),
        (len(model.stages) == 1, {"train.head_epochs", "train.head_lr"}),
        (not settings.backbone.finetune, {"backbone.augment", "train.accumulation"}),
    ):
        idle |= names if condition else set()
    return {name: value for name, value in flat.items() if name not in idle and not name.startswith("data.")}


def base_values(settings: Settings) -> dict[str, Value]:
    """The active settings that bear on the base model."""
    extra = model_class(settings.model.kind).uses(settings)
    if trains_jointly(settings):
        extra |= _ARCHITECTURE | {"realigner.fit_on"}
    sections = (*_MODEL_SECTIONS, "train.", "backbone.")
    values = active(settings)
    del values["train.checkpoint_seconds"]
    return {name: value for name, value in values.items() if name.startswith(sections) or name in extra}


def training_policy(settings: Settings) -> str:
    return settings.intervention.policy if settings.realigner.policy == "same" else settings.realigner.policy


def realigner_values(settings: Settings) -> dict[str, Value]:
    """What bears on a post-hoc realigner, beyond its base model."""
    own = {name: value for name, value in active(settings).items() if name.startswith("realigner.")}
    return own | {"realigner.policy": training_policy(settings), "unit": settings.intervention.unit}


def engine_name(settings: Settings, workers: int) -> str:
    engine = settings.train.engine
    if engine == "torch" and workers > 1:
        raise InputError("Several workers per trial need train.engine=deepspeed or auto.")
    if engine == "auto":
        return "deepspeed" if settings.backbone.finetune or workers > 1 else "torch"
    return engine
