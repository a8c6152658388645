"""From what a user chose to full settings, and which of those have any effect."""

from importlib.util import find_spec

from recem.concept.interventions.policies import POLICIES
from recem.concept.interventions.realigners import ARCHITECTURE, REALIGNERS
from recem.concept.models.registry import MODELS
from recem.concept.presets import paper_preset, paper_preset_by_model
from recem.concept.settings import DEFAULTS, Parts, Settings, parse, with_implied, without_effect
from recem.config.space import Value, Values
from recem.errors import InputError, unknown

_MODEL_SECTIONS = ("model.", "loss.", "beta.")


def custom_defaults() -> dict[str, Value]:
    """Return the settings that users' models, realigners and policies declare, with their defaults."""
    defaults: dict[str, Value] = {}
    for registry in (POLICIES, REALIGNERS, MODELS):
        for entry in registry.own.values():
            defaults |= entry.defaults
    return _custom(defaults)


def _custom(values: Values) -> dict[str, Value]:
    return {name: value for name, value in values.items() if name.startswith("custom.")}


def typed(values: Values) -> dict[str, Value]:
    """Check the settings, and return them with text turned into each one's type."""
    flat = parse(values, custom_defaults()).flat()
    return {name: flat[name] for name in values}


def chosen_values(dataset: str, preset: str | None, values: Values, for_model: bool = True) -> dict[str, Value]:
    """Lay ``values`` over a preset's settings. Without ``for_model``, take only those for every kind of model."""
    if preset is None:
        return dict(values)
    if preset != "paper":
        raise unknown("preset", preset, ["paper"])
    variant = str(values.get("data.variant", ""))
    by_model = paper_preset_by_model(dataset, variant) if for_model else {}
    return {**paper_preset(dataset, variant), **by_model.get(str(values.get("model.kind")), {}), **values}


def model_defaults(kind: str, suited: Values) -> dict[str, Value]:
    """Return what a kind of model puts in place of the defaults that are ``suited`` to the data."""
    defaults = dict(MODELS.require(kind).defaults)
    if "train.epochs" in suited and "train.epochs" in defaults:  # small data and a slow model each ask for more epochs
        defaults["train.epochs"] = max(int(suited["train.epochs"]), int(defaults["train.epochs"]))
    return defaults


def resolve(chosen: Values, suited: Values | None = None) -> Settings:
    """Build full settings from the general defaults, those ``suited`` to the data, the model's, and the ``chosen``.

    Each of these overrides those before it.
    """
    suited = suited or {}
    chosen = with_implied(chosen)

    def choice(name: str) -> str:
        return str(chosen.get(name, suited.get(name, DEFAULTS[name])))

    declared: dict[str, Value] = {}
    for policy in (choice("realigner.policy"), choice("intervention.policy")):
        if policy != "same":
            declared |= POLICIES.require(policy).defaults
    if choice("realigner.kind") != "none":
        declared |= REALIGNERS.require(choice("realigner.kind")).defaults
    return parse({**suited, **declared, **model_defaults(choice("model.kind"), suited), **chosen}, custom_defaults())


def check_combination(settings: Settings) -> None:
    """Refuse a policy or a way of training that this kind of model cannot serve."""
    model = MODELS.require(settings.model.kind)
    for name in (settings.intervention.policy, training_policy(settings)):
        method = POLICIES.require(name).needs_method
        if method and not hasattr(model, method):
            capable_kinds = " or ".join(kind for kind, other in MODELS.items() if hasattr(other, method))
            wanted = f"model.kind={capable_kinds}" if capable_kinds else f"a model with a method {method}"
            raise InputError(f"The {name} policy needs {wanted}, not {settings.model.kind}.")
    if trains_jointly(settings):
        rehearses = hasattr(model, "policy_scores")
        if not rehearses or REALIGNERS[settings.realigner.kind].recurrent:
            raise InputError("realigner.fit_on=joint needs model.kind=intcem, and a realigner that is not recurrent.")


def trains_jointly(settings: Settings) -> bool:
    return settings.realigner.kind != "none" and settings.realigner.fit_on == "joint"


def active(settings: Settings) -> dict[str, Value]:
    """Return the settings that bear on a trial. The others are null in the store, and cannot be searched."""
    model = MODELS[settings.model.kind]
    flat = settings.flat()
    read_by_model = model.uses(settings) | {"model.kind", "model.class_weights"}
    idle = {name for name in flat if name.startswith(_MODEL_SECTIONS) and name not in read_by_model}
    idle |= _idle_realigner_settings(settings, flat)
    declared = model_settings(settings) | _realigner_settings(settings) | _policy_settings(settings)
    idle |= _custom(flat).keys() - declared
    idle |= without_effect(settings, Parts(model, REALIGNERS.get(settings.realigner.kind)))
    return {name: value for name, value in flat.items() if name not in idle and not name.startswith("data.")}


def _idle_realigner_settings(settings: Settings, flat: Values) -> set[str]:
    options = settings.realigner
    names = {name for name in flat if name.startswith("realigner.")} - {"realigner.kind"}
    if options.kind == "none":
        return names
    kind = REALIGNERS[options.kind]
    idle = ARCHITECTURE - set(kind.uses)
    if options.fit_on == "joint":
        idle |= names - ARCHITECTURE - {"realigner.fit_on", "realigner.input"}
    return idle


def model_settings(settings: Settings) -> set[str]:
    """Return the names of the model's ``custom.*`` settings."""
    model = MODELS[settings.model.kind]
    return {name for name in (*model.defaults, *model.uses(settings)) if name.startswith("custom.")}


def _policy_settings(settings: Settings) -> set[str]:
    return set(POLICIES[settings.intervention.policy].defaults)


def _realigner_settings(settings: Settings) -> set[str]:
    """Return the names of the ``custom.*`` settings of the realigner, and of the policy that it is trained under."""
    if settings.realigner.kind == "none":
        return set()
    names = set(REALIGNERS[settings.realigner.kind].defaults)
    return names if trains_jointly(settings) else names | set(POLICIES[training_policy(settings)].defaults)


def _active_among(settings: Settings, sections: tuple[str, ...], names: set[str]) -> dict[str, Value]:
    return {name: value for name, value in active(settings).items() if name.startswith(sections) or name in names}


def base_values(settings: Settings) -> dict[str, Value]:
    """Return the active settings that bear on the base model."""
    extra = MODELS[settings.model.kind].uses(settings) | model_settings(settings)
    if trains_jointly(settings):
        extra |= ARCHITECTURE | {"realigner.kind", "realigner.fit_on"} | _realigner_settings(settings)
    values = _active_among(settings, (*_MODEL_SECTIONS, "train.", "backbone."), extra)
    del values["train.checkpoint_seconds"]
    return values


def policy_values(settings: Settings) -> dict[str, Value]:
    """Return the active settings that bear on the corrections, beyond the base model and without a realigner."""
    return _active_among(settings, ("intervention.",), _policy_settings(settings))


def training_policy(settings: Settings) -> str:
    return settings.intervention.policy if settings.realigner.policy == "same" else settings.realigner.policy


def realigner_values(settings: Settings) -> dict[str, Value]:
    """Return the active settings that bear on a post-hoc realigner, beyond its base model."""
    values = _active_among(settings, ("realigner.",), _realigner_settings(settings))
    return values | {"realigner.policy": training_policy(settings), "unit": settings.intervention.unit}


def engine_name(settings: Settings, workers: int) -> str:
    engine = settings.train.engine
    if engine == "torch" and workers > 1:
        raise InputError("Several workers per trial need train.engine=deepspeed or auto.")
    if engine == "auto":
        finetunes = settings.backbone.finetune
        is_needed = workers > 1 or (finetunes and settings.train.zero > 0)
        engine = "deepspeed" if is_needed or (finetunes and find_spec("deepspeed")) else "torch"
    if engine == "deepspeed" and not find_spec("deepspeed"):
        raise InputError(
            "This trial needs DeepSpeed, which is not installed. On Windows, recem installs without it. "
            "Use one worker per trial with train.engine=torch, or run it on Linux (WSL will do)."
        )
    return engine
