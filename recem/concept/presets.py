"""The settings that ``--preset paper`` stands for."""

from recem.config.space import Value

_REALIGNMENT_VARIANT = "eight"


def paper_preset(dataset: str, variant: str = "") -> dict[str, Value]:
    """Return the papers' training settings, as their authors' configurations give them. ``variant`` is CelebA's."""
    preset: dict[str, Value] = {
        "backbone.name": "resnet34.tv_in1k",
        "backbone.finetune": True,
        "backbone.image_size": 299,
        "backbone.transform": "paper",
        "backbone.augment": True,
        "model.embedding": 16,
        "model.adversary": "shared",
        "model.adversary_loss": "reversed",
        # Eq. 13 is written as a sum over features. That is hundreds of times the other losses, and trains a
        # fine-tuned backbone to chance. Table 4 is nearly flat in this weight, which fits a mean.
        "model.reconstruction": "mean",
        "model.draws": 50,
        "train.optimizer": "sgd",
        "train.lr": 0.01,
        "train.batch_size": 128,
        "train.epochs": 300,
        "train.patience": 75,
        "train.decay_patience": 10,
        "train.head_epochs": 50,
        "train.head_lr": 0.01,
        "realigner.epochs": 500,
        "realigner.patience": 70,
        "realigner.batch_size": 128,
        "realigner.dropout": 0.2,
        "realigner.states": 0,
        "realigner.window": 0,
        "realigner.steps": 0,
        "realigner.blend": False,
        "metrics.samples": 0,
    }
    if dataset == "celeba":
        preset |= {
            "backbone.image_size": 64,
            "backbone.transform": "paper_celeba",
            "backbone.augment": False,
            "train.lr": 0.005,
            "train.head_lr": 0.005,
            "train.epochs": 200,
            "train.batch_size": 512,
            "realigner.batch_size": 512,
            "loss.rollout": 5.0,
        }
        if variant == _REALIGNMENT_VARIANT:
            preset |= {"train.epochs": 500, "model.imbalance": True}
    return preset


def paper_preset_by_model(dataset: str, variant: str = "") -> dict[str, dict[str, Value]]:
    """Return the settings in which the authors train one kind of model otherwise than ``paper_preset`` says."""
    if dataset == "awa2":
        return {"intcem": {"train.lr": 0.0001}}
    if dataset == "celeba" and variant == _REALIGNMENT_VARIANT:
        return {"intcem": {"train.epochs": 200, "model.imbalance": False}}
    return {}
