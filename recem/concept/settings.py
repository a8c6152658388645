"""Every setting, with its default, bounds and meaning. ``docs/settings.md`` is generated from here."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from recem.config.space import Point, Value, Values
from recem.errors import InputError, unknown


class Parts(NamedTuple):
    """The classes that a configuration trains, for the settings whose effect depends on them."""

    model: Any
    realigner: Any


class _Meaning(NamedTuple):
    label: str
    when: Callable[["Settings", Parts], object]


def _field(
    default: Any,
    description: str,
    label: str = "",
    when: Callable[["Settings", Parts], object] = lambda settings, parts: True,
    **bounds: Any,
) -> Any:
    """Declare a setting.

    Args:
        default: Its value unless the data set, the model or the user gives another.
        description: For the manual.
        label: What a report calls it, if not by the words of its name.
        when: Whether it has an effect. A model or a realigner also names, in ``uses``, those that it reads.
        **bounds: Its range, as pydantic takes it.
    """
    field = Field(default, description=description, **bounds)
    field.metadata.append(_Meaning(label, when))
    return field


def _finetunes(settings: "Settings", parts: Parts) -> bool:
    return settings.backbone.finetune


def _has_a_library(settings: "Settings", parts: Parts) -> bool:
    return settings.backbone.transform == "standard" and settings.backbone.name not in ("pixels", "cnn")


def _has_label_stage(settings: "Settings", parts: Parts) -> bool:
    return len(parts.model.stages) > 1


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Data(_Section):
    seed: int = _field(0, "Seed of the split and of `digits`; apart from the training seed", ge=0, lt=2**32)
    samples: int = _field(
        1280, "`digits`: training images; the other splits have at most twice as many", ge=96, le=200_000
    )
    variant: Literal["incomplete", "six", "eight"] = _field("incomplete", "`celeba`: which concepts are seen")
    share: float = _field(1 / 12, "`celeba`: the share of the images that is used", gt=0, le=1)
    partition: Literal["random", "official"] = _field("random", "`celeba`: how the images are split")
    classes: str = _field("", "Use only these classes, comma-separated, `*` allowed; empty is all")
    missing_images: Literal["refuse", "skip"] = _field("refuse", "What to do with samples whose image is not there")
    backgrounds: str = _field("", "`cub`: the TravelingBirds folder, which adds shifted test sets")
    shifted: bool = _field(False, "`wbcatt`: add copies of the validation and test sets on other backgrounds")
    label: str = _field("label", "`table`: the class column, or a column for each class")
    labels: str = _field("", "`table`: a second table, whose columns are added to the rows that they match")
    join: str = _field("", "`table`: the column that matches those rows, or `COLUMN=OTHER`; empty is the shared one")
    path: str = _field("path", "`table`: the image column")
    images: str = _field("", "`table`: the folder that holds the images, at any depth; empty is the table's")
    intensity: str = _field(
        "", "Black and white in images of more than 8 bits, as in `-160..240`; empty is the range of the data set"
    )
    split: str = _field("split", "`table`: the split column")
    concepts: str = _field("", "`table`: concept columns, comma-separated, `*` allowed; empty is all others")
    soft: str = _field("", "`table`: columns that hold concept scores from 0 to 1")
    features: str = _field("feature_*", "`table`: columns of numbers, categories or lists that replace images")
    ignore: str = _field("", "`table`: columns to leave out")
    categorical: str = _field("", "`table`: columns that are read as categories, whatever they look like")
    missing: str = _field("", "`table`: values of the label and the concepts that mean unlabelled, as in `NA,-1`")
    blank: Literal["unlabelled", "no"] = _field("unlabelled", "`table`: what an empty cell of a yes-or-no column means")
    rename: str = _field("", "`table`: values to read as others, each as `COLUMN:OLD=NEW`")
    drop: str = _field("", "`table`: rows to leave out, each kind as `COLUMN=VALUE` or `unlabelled`")
    subject: str = _field(
        "",
        "`table`: columns whose equal values stay in one split, or `COLUMN:PART*` of a path; "
        "empty finds them by their content, and `none` does not",
    )
    class_concepts: str = _field("", "`table`: a second table, with one row of concepts per class")
    sheet: str = _field("", "`table`: the worksheet, where a workbook has several")
    val_share: float = _field(0.15, "`table`, `awa2`: validation share of a split made here", gt=0, lt=0.5)
    test_share: float = _field(0.2, "`table`, `awa2`: test share of a split made here", gt=0, le=0.5)
    folds: int = _field(1, "Validation folds that the seeds take turns through; 1 keeps the one split", ge=1, le=20)


class Backbone(_Section):
    name: str = _field(
        "resnet18.a1_in1k",
        "A timm model, a Hugging Face repository or a folder with a copy of one, `cnn` (small, untrained) or `pixels`",
        label="backbone",
    )
    weights: str = _field("", "A local weights file for that model, in place of a download", label="backbone weights")
    finetune: bool = _field(False, "Train the backbone too", label="fine-tuning")
    blocks: int = _field(
        0,
        "Train only this many of its last blocks; 0 leaves all or none to `backbone.finetune`",
        label="trained blocks",
        when=lambda settings, _: settings.backbone.finetune or not settings.backbone.blocks,
        ge=0,
        le=1000,
    )
    lr: float = _field(
        0.0, "Its own learning rate; 0 is `train.lr`", label="backbone learning rate", when=_finetunes, ge=0
    )
    image_size: int = _field(224, "Side of the square input, in pixels", label="image size", ge=8, le=1024)
    transform: Literal["standard", "paper", "paper_celeba"] = _field(
        "standard",
        "`standard` resizes, crops and uses the backbone's statistics; the others are the CEM authors'",
        label="image transform",
    )
    preprocessing: Literal["library", "plain"] = _field(
        "library",
        "`library` crops, resamples and scales as timm or transformers does; `plain` keeps the whole central square",
        label="image preprocessing",
        when=_has_a_library,
    )
    augment: bool = _field(True, "Random crops and flips while fine-tuning", label="augmentation", when=_finetunes)


class Model(_Section):
    kind: str = _field("recem", "The base model; see [models](models.md)", label="model type")
    embedding: int = _field(16, "Entries in a concept's embedding", label="embedding size", ge=1, le=512)
    randint: float = _field(
        0.25, "Share of concepts corrected at random in training", label="share corrected in training", ge=0, le=1
    )
    imbalance: bool = _field(
        True, "Weight each concept's loss by its negatives over its positives", label="imbalance weighting"
    )
    class_weights: Literal["none", "balanced"] = _field(
        "none", "Weights of the classes in the task loss; `balanced` makes each count equally", label="class weights"
    )
    mechanisms: bool = _field(
        False, "Add RECEM's losses to `cbm_fuzzy`, `cbm_bool` or `intcem`", label="RECEM's losses"
    )
    adversary: Literal["own", "shared"] = _field(
        "own", "The adversary's head: its own, or the label's", label="adversary's head"
    )
    adversary_loss: Literal["bounded", "reversed"] = _field(
        "bounded",
        "The residual features seek a uniform guess from the adversary, or a wrong one as in Eq. 10",
        label="adversary's loss",
    )
    reversal: float = _field(
        1.0,
        "Factor on the gradient from the adversary into the residual features",
        label="gradient reversal factor",
        ge=0,
    )
    reconstruction: Literal["mean", "sum"] = _field(
        "mean", "How the L1 loss is reduced over features", label="reconstruction reduction"
    )
    discount: float = _field(1.1, "IntCEM's γ", label="rollout discount", ge=1, le=10)
    horizon: int = _field(5, "Most steps of an IntCEM training rollout", label="rollout horizon", ge=1, le=64)
    draws: int = _field(8, "ProbCBM's samples per embedding in training", label="embedding draws", ge=1, le=200)


class Loss(_Section):
    concept: float = _field(5.0, "Weight of the concept loss (α)", label="concept loss weight", ge=0)
    mixup: float = _field(0.1, "Weight of concept mixup", label="mixup weight", ge=0)
    disentangle: float = _field(0.05, "Weight of the adversary and HSIC", label="disentanglement weight", ge=0)
    reconstruct: float = _field(1.0, "Weight of the reconstruction", label="reconstruction weight", ge=0)
    rollout: float = _field(1.0, "Weight of IntCEM's policy loss", label="policy loss weight", gt=0)
    auxiliary: float = _field(1.0, "Weight of Coop-CBM's second head", label="auxiliary loss weight", ge=0)
    orthogonal: float = _field(1.0, "Weight of Coop-CBM's orthogonal loss", label="orthogonal loss weight", ge=0)
    kl: float = _field(5e-5, "Weight of ProbCBM's KL term", label="KL weight", ge=0)


class Beta(_Section):
    max: float = _field(0.2, "End value of β, the HSIC weight and mixup share", label="final β", ge=0, le=1)
    schedule: Literal["linear", "cosine", "sigmoid", "constant"] = _field(
        "linear", "How β rises from 0", label="schedule of β"
    )
    warmup: float = _field(0.5, "Share of training over which it rises", label="warm-up of β", ge=0, le=1)


class Realigner(_Section):
    kind: str = _field(
        "mlp",
        "The network that updates other concepts: `none`, `mlp`, `lstm`, `gru` or your own",
        label="realigner type",
    )
    layers: int = _field(2, "Hidden layers", ge=1, le=8)
    width: float = _field(2.0, "Hidden width, times the concept count", gt=0, le=64)
    input: Literal["original", "previous"] = _field("original", "The base model's output, or its own last")
    lr: float = _field(0.01, "Adam's learning rate", label="realigner learning rate", gt=0)
    weight_decay: float = _field(1e-5, "Adam's weight decay", ge=0)
    dropout: float = _field(0.2, "Dropout in the MLP", ge=0, lt=1)
    fit_on: Literal["train", "folds", "joint"] = _field(
        "train",
        "The base model's training predictions, out-of-fold ones, or together with `intcem`",
        label="realigner training data",
    )
    folds: int = _field(
        4,
        "Extra base models for `fit_on=folds`",
        when=lambda settings, _: settings.realigner.fit_on == "folds",
        ge=2,
        le=20,
    )
    policy: str = _field("same", "Policy in training; `same` is `intervention.policy`")
    epochs: int = _field(12, "Most epochs", label="realigner epoch limit", ge=1, le=10_000)
    patience: int = _field(6, "Stop after this many epochs without a gain", ge=1)
    batch_size: int = _field(64, "Trajectories in a step", ge=4)
    states: int = _field(
        6,
        "States of each trajectory that the MLP samples per epoch; 0 is all",
        label="realigner states sampled",
        when=lambda _, parts: parts.realigner and not parts.realigner.recurrent,
        ge=0,
    )
    window: int = _field(
        3,
        "States in a row through which gradients of `lstm` and `gru` pass; 0 is all",
        label="realigner window",
        when=lambda _, parts: parts.realigner and parts.realigner.windowed,
        ge=0,
    )
    steps: int = _field(32, "Most steps of a training trajectory, which then each correct several; 0 is no limit", ge=0)
    blend: bool = _field(True, "Mix its input into its output, in the share that does best on validation")


class Intervention(_Section):
    policy: str = _field(
        "ucp", "What is corrected next; see [interventions](models.md#interventions)", label="correction policy"
    )
    updated: bool = _field(
        True, "The policy sees realigned values; false fixes its order at the start", label="policy updating"
    )
    unit: Literal["group", "concept"] = _field("group", "What one correction covers", label="unit of correction")
    error: float = _field(
        0.0, "Chance that the expert gets a concept wrong, in evaluation", label="expert's error rate", ge=0, le=1
    )
    target: float = _field(
        0.9, "The accuracy that `corrections_needed` counts up to", label="target accuracy", gt=0, le=1
    )


class Train(_Section):
    epochs: int = _field(15, "Most epochs", label="epoch limit", ge=1, le=10_000)
    lr: float = _field(0.001, "Learning rate", label="learning rate", gt=0)
    optimizer: Literal["sgd", "adamw"] = _field("adamw", "The optimizer", label="optimizer")
    momentum: float = _field(
        0.9, "SGD's momentum", label="momentum", when=lambda settings, _: settings.train.optimizer == "sgd", ge=0, lt=1
    )
    weight_decay: float = _field(4e-6, "Weight decay", label="weight decay", ge=0)
    batch_size: int = _field(128, "Most samples in a step, over all workers", label="batch size", ge=4)
    clip: float = _field(0.0, "Largest gradient norm; 0 is no clipping", label="gradient clipping", ge=0)
    patience: int = _field(8, "Stop after this many epochs without a gain", label="early-stopping patience", ge=1)
    decay_patience: int = _field(
        4, "Divide the rate by 10 after this many epochs without a gain", label="rate decay patience", ge=1
    )
    keep: Literal["best", "after_warmup"] = _field(
        "best",
        "The epoch to keep: the best on validation, or the best once β's warm-up has ended",
        label="epoch to keep",
        when=lambda settings, parts: "beta.warmup" in parts.model.uses(settings),
    )
    head_epochs: int = _field(
        30,
        "Most epochs of a two-stage model's label stage",
        label="label stage epoch limit",
        when=_has_label_stage,
        ge=1,
        le=10_000,
    )
    head_lr: float = _field(
        0.01, "Learning rate of that stage", label="label stage learning rate", when=_has_label_stage, gt=0
    )
    engine: Literal["auto", "torch", "deepspeed"] = _field(
        "auto",
        "`auto` is DeepSpeed for several workers, and for fine-tuning if it is installed; else torch",
        label="training engine",
    )
    precision: Literal["auto", "fp32", "bf16"] = _field(
        "auto", "`auto` is bf16 where the hardware is fast", label="numeric precision"
    )
    zero: int = _field(
        0,
        "DeepSpeed's ZeRO stage",
        label="ZeRO stage",
        when=lambda settings, _: settings.train.engine != "torch",
        ge=0,
        le=3,
    )
    accumulation: int = _field(
        1,
        "Parts in which a batch passes through the backbone",
        label="gradient accumulation",
        when=_finetunes,
        ge=1,
        le=256,
    )
    checkpoint_seconds: float = _field(60.0, "Least time between checkpoints; 0 writes one after every epoch", ge=0)


class Metrics(_Section):
    representation: Literal["confirm", "always", "never"] = _field("confirm", "When CAS and OIS are computed")
    samples: int = _field(
        256, "Samples that CAS is computed on; OIS takes four times as many. 0 is the whole split", ge=0
    )
    heatmaps: int = _field(0, "Validation images that get concept heat maps in `confirm`", ge=0, le=16)


class Settings(_Section):
    data: Data = Data()
    backbone: Backbone = Backbone()
    model: Model = Model()
    loss: Loss = Loss()
    beta: Beta = Beta()
    realigner: Realigner = Realigner()
    intervention: Intervention = Intervention()
    train: Train = Train()
    metrics: Metrics = Metrics()
    custom: dict[str, Value] = Field(default_factory=dict)
    """The settings that a user's model, realigner or policy declares, as ``custom.NAME``."""

    def flat(self) -> dict[str, Value]:
        return {f"{section}.{key}": value for section, part in self.model_dump().items() for key, value in part.items()}


DEFAULTS = Settings().flat()
_MEANINGS = {
    f"{section}.{key}": next(entry for entry in field.metadata if isinstance(entry, _Meaning))
    for section, part in Settings()
    if isinstance(part, _Section)
    for key, field in type(part).model_fields.items()
}
LABELS = {name: meaning.label for name, meaning in _MEANINGS.items()}


def without_effect(settings: Settings, parts: Parts) -> set[str]:
    """Return the settings whose own conditions for having an effect do not hold."""
    return {name for name, meaning in _MEANINGS.items() if not meaning.when(settings, parts)}


def parse(values: Values, custom: Values | None = None) -> Settings:
    """Build settings from dotted names, converting text. ``custom`` has the ``custom.*`` names and defaults."""
    known = {**DEFAULTS, **(custom or {})}
    nested: dict[str, dict[str, Value]] = {}
    for name, value in {**(custom or {}), **values}.items():
        if name not in known:
            raise unknown("setting", name, known)
        section, _, key = name.partition(".")
        nested.setdefault(section, {})[key] = _typed_custom(name, value, known) if section == "custom" else value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[-1]
        name = ".".join(map(str, problem["loc"][:2]))
        raise InputError(f"{name}={problem['input']!r} is not allowed: {problem['msg']}.") from None


def with_implied(chosen: Values) -> Point:
    """Add fine-tuning where some blocks are to be trained, unless the user says otherwise."""
    if "backbone.blocks" in chosen and parse({"backbone.blocks": chosen["backbone.blocks"]}).backbone.blocks:
        return {"backbone.finetune": True, **chosen}
    return dict(chosen)


def parse_complete(values: Values) -> Settings:
    """Rebuild settings from ``Settings.flat``. It needs none of the user's declarations."""
    return parse(values, {name: value for name, value in values.items() if name.startswith("custom.")})


def _typed_custom(name: str, value: Value, known: Values) -> Value:
    try:
        return TypeAdapter(type(known[name]), config=_Section.model_config).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name}={value!r} is not allowed: {error.errors()[0]['msg']}.") from None


def check_own_settings(owner: str, defaults: Values) -> None:
    for name, value in defaults.items():
        if not name.startswith("custom.") or not isinstance(value, Value):
            raise InputError(f"{owner} declares {name}={value!r}. Its settings are custom.NAME, of a number or text.")
