"""``recem train`` and ``recem data``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from recem.cli import options, terminal
from recem.errors import some

if TYPE_CHECKING:
    from recem.data.dataset import Dataset
    from recem.settings import Value
    from recem.training.trial import Trial


def _read(
    name: str | None, path: str | None, fixed: list[str] | None, preset: str | None, imports: list[Path] | None
) -> tuple["Dataset", dict[str, "Value"]]:
    from recem.cli.scripts import load_scripts
    from recem.space import parse_assignments
    from recem.training.configuration import chosen_values
    from recem.training.inputs import read_data

    load_scripts(imports)
    chosen = chosen_values(name or "digits", preset, parse_assignments(fixed or []))
    dataset = read_data(name or "digits", path, chosen)
    for warning in dataset.warnings:
        terminal.notify(f"Warning: {warning}")
    return dataset, chosen


def train(
    dataset: options.Dataset = None,
    data: options.Data = None,
    fixed: options.Set = None,
    preset: options.Preset = None,
    seed: Annotated[int, Option(min=0, help="The training seed.")] = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the model there, ready for `recem predict`.")] = None,
    threads: Annotated[
        int | None, Option(min=1, help="By default 1, as in a study; every core when fine-tuning.")
    ] = None,
    imports: options.Imports = None,
    as_json: options.Json = False,
) -> None:
    """Train one configuration, without Ray, and print its metrics."""
    with terminal.quiet_stdout():
        from recem.inference.export import check_target, write_model
        from recem.training.trial import local_trial

        if out:
            check_target(out)
        trial = local_trial(*_read(dataset, data, fixed, preset, imports), seed, threads, terminal.notify)
        terminal.follow(trial.steps())
        outcome = trial.outcome()
        if out and outcome.model:
            write_model(outcome.model, {"trial": outcome.metrics, "seed": seed}, out)
    if outcome.status != "complete":
        if as_json:
            terminal.show({"status": outcome.status, "error": outcome.error}, [], as_json)
        terminal.fail(f"The trial {outcome.status}: {outcome.error}", 1)
    _warn_of_symptoms(trial)
    lines = [f"{name:<45}{value:.4f}" for name, value in outcome.metrics.items()]
    terminal.show(outcome.metrics, [*lines, *([f"Model: {out}"] if out else [])], as_json)


def _warn_of_symptoms(trial: "Trial") -> None:
    from recem.analysis.symptoms import warnings_of_trial

    outcome, inputs = trial.outcome(), trial.inputs
    classes, samples = len(inputs.description["classes"]), len(inputs.splits["val"])
    for warning in warnings_of_trial(outcome.metrics | outcome.facts, trial.context.history, classes, samples):
        terminal.notify(f"Warning: {warning}")


def data(
    dataset: options.Dataset = None,
    data: options.Data = None,
    fixed: options.Set = None,
    imports: options.Imports = None,
    as_json: options.Json = False,
) -> None:
    """Check a data set, and show what was understood."""
    with terminal.quiet_stdout():
        found, _ = _read(dataset, data, fixed, None, imports)
    result = {
        "splits": {name: len(split) for name, split in found.splits.items()},
        "concepts": list(found.concepts.names),
        "groups": found.concepts.groups,
        "classes": list(found.classes),
        "features": list(found.features),
        "fingerprint": found.fingerprint,
        "warnings": found.warnings,
    }
    lines = [f"Splits:      {', '.join(f'{name} {len(split)}' for name, split in found.splits.items())}"]
    lines += [
        f"{key.title() + ':':<13}{len(names)}: {some(names, 12)}"
        for key in ("classes", "concepts", "groups", "features")
        if (names := list(result[key]))
    ]
    terminal.show(result, [*lines, f"Fingerprint: {found.fingerprint}"], as_json)
