"""``recem train`` and ``recem data``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from recem.config import flags
from recem.errors import TrainingFailed, some
from recem.runtime import terminal

_MAIN_METRICS = (
    "task_accuracy",
    "balanced_accuracy",
    "concept_accuracy",
    "intervention_accuracy",
    "plain_intervention_accuracy",
    "intervention_loss",
)


def train(
    dataset: flags.Dataset = None,
    data: flags.Data = None,
    fixed: flags.Set = None,
    preset: flags.Preset = None,
    seed: Annotated[int, Option(min=0, help="The training seed.")] = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the model there, ready for `recem predict`.")] = None,
    threads: Annotated[
        int | None, Option(min=1, help="By default 1, as in a study; every core when fine-tuning.")
    ] = None,
    imports: flags.Imports = None,
    show_all: Annotated[bool, Option("--all", help="Print every metric, and not only the main ones.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Train one configuration, without Ray, and print its main metrics."""
    try:
        with terminal.quiet_stdout():
            from recem.concept import api
            from recem.user_code.scripts import load_scripts

            load_scripts(imports)
            result = api.train(
                dataset=dataset, data=data, set=fixed, preset=preset, seed=seed, out=out, threads=threads
            )
    except TrainingFailed as failure:
        if as_json:
            terminal.show({"status": failure.status, "error": failure.error}, [], as_json)
        terminal.fail(str(failure), 1)
    shown = list(result.metrics) if show_all else _main_among(list(result.metrics))
    width = max(map(len, shown))
    lines = [f"{name:<{width}}  {result.metrics[name]:.4f}" for name in shown]
    if len(shown) < len(result.metrics):
        lines.append(f"Add --all or --json for the other {len(result.metrics) - len(shown)} metrics.")
    if out:
        lines.append(f"Model: {out}")
    terminal.show(result.metrics, lines, as_json)


def _main_among(metrics: list[str]) -> list[str]:
    """Return the main built-in metrics and the user's own, on validation and then on test."""
    from recem.concept.metrics.declarations import CONCEPT_METRICS

    names = dict.fromkeys(metric.partition(".")[2] for metric in metrics)
    wanted = [*_MAIN_METRICS, *(name for name in names if name not in CONCEPT_METRICS)]
    return [metric for split in ("val", "test") for name in wanted if (metric := f"{split}.{name}") in metrics]


def data(
    dataset: flags.Dataset = None,
    data: flags.Data = None,
    fixed: flags.Set = None,
    imports: flags.Imports = None,
    as_json: flags.Json = False,
) -> None:
    """Check a data set, and show what was understood."""
    with terminal.quiet_stdout():
        from recem.concept.api import read_dataset
        from recem.user_code.scripts import load_scripts

        load_scripts(imports)
        loaded, _ = read_dataset(dataset, data, fixed, preset=None)
    balance_warnings = [loaded.balance.warning] if loaded.balance.is_unequal else []
    for warning in balance_warnings:
        terminal.to_stderr(f"Warning: {warning}")
    result: dict[str, Any] = {
        "splits": {name: len(split) for name, split in loaded.splits.items()},
        "concepts": list(loaded.concepts.names),
        "groups": loaded.concepts.groups,
        "classes": list(loaded.classes),
        "soft": list(loaded.concepts.soft),
        "majority_class": loaded.balance.majority,
        "majority_share": loaded.balance.majority_share,
        "features": list(loaded.features),
        "fingerprint": loaded.fingerprint,
        "warnings": loaded.warnings + balance_warnings,
        "notes": loaded.notes,
    }
    lines = [f"Splits:      {', '.join(f'{name} {len(split)}' for name, split in loaded.splits.items())}"]
    for key in ("classes", "concepts", "groups", "soft", "features"):
        if names := list(result[key]):
            lines.append(f"{key.title() + ':':<13}{len(names)}: {some(names, 12)}")
    lines += [f"Majority:    {loaded.balance}", f"Fingerprint: {loaded.fingerprint}", *loaded.notes]
    terminal.show(result, lines, as_json)
