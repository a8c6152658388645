"""``recem export`` and ``recem predict``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from recem.config import flags
from recem.errors import InputError
from recem.runtime import terminal

if TYPE_CHECKING:
    from recem.concept.inference.predictor import Prediction

_CONCEPTS_SHOWN = 15


def export(
    out: flags.Out,
    to: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    configuration: Annotated[str | None, Option(help="A confirmed configuration other than the recommended.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Write a study's recommended model as safetensors and JSON."""
    with terminal.quiet_stdout():
        from recem.concept.inference.export import export_study

        scores = export_study(out, to, configuration)
    accuracy = scores["trial"]["test.task_accuracy"]
    quality = f"test accuracy {accuracy:.4f}"
    if (balanced := scores["trial"].get("test.balanced_accuracy")) is not None:
        quality += f", balanced {balanced:.4f}"
    line = f"Exported {scores['configuration']!r} (trial {scores['trial_id']}, {quality}) to {to}"
    terminal.show({"to": str(to), **scores}, [line], as_json)


def predict(
    model: Annotated[Path, Argument(metavar="DIR", help="An exported model.")],
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, or tables of images or features.")],
    correct: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Correct a concept or a group. Repeatable.")
    ] = None,
    imports: flags.Imports = None,
    as_json: flags.Json = False,
) -> None:
    """Predict the class and the concepts, and apply a person's corrections."""
    with terminal.quiet_stdout():
        from recem.concept.inference.predictor import load
        from recem.user_code.scripts import load_scripts

        load_scripts(imports)
        predictions = load(model).predict(inputs, _parse_corrections(correct or []))
    lines = [] if as_json else [line for prediction in predictions for line in _lines(prediction)]
    terminal.show({"predictions": [asdict(prediction) for prediction in predictions]}, lines, as_json)


def _parse_corrections(texts: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in texts:
        # At the last equals sign, since a user's concept may have one in its name.
        name, _, value = map(str.strip, text.rpartition("="))
        if not name or values.setdefault(name, value) != value:
            raise InputError(f"--correct takes NAME=VALUE, with one value for each name; got {text!r}.")
    return values


def _lines(prediction: "Prediction") -> list[str]:
    lines = [f"{prediction.input}: {prediction.label} ({prediction.classes[prediction.label]:.1%})"]
    if prediction.corrected:
        lines[0] += f"; before the corrections, {prediction.label_before}"
    ordered = sorted(
        prediction.concepts,
        key=lambda concept: (
            concept not in prediction.corrected,
            concept not in prediction.changed,
            -abs(prediction.contributions[concept]),
        ),
    )
    width = max(len("concept"), *map(len, ordered[:_CONCEPTS_SHOWN]))
    lines.append(f"  {'concept':<{width}}  probability  contribution")
    for name in ordered[:_CONCEPTS_SHOWN]:
        note = _note(prediction, name)
        lines.append(
            f"  {name:<{width}}  {prediction.concepts[name]:>11.2f}  {prediction.contributions[name]:>+12.2f}{note}"
        )
    if len(ordered) > _CONCEPTS_SHOWN:
        lines.append(f"  and {len(ordered) - _CONCEPTS_SHOWN} more; --json has them all")
    return [*lines, f"  Ask next about: {prediction.ask_next or 'nothing; every concept is corrected'}"]


def _note(prediction: "Prediction", concept: str) -> str:
    """Return a note on what the corrections did to a concept."""
    before = f" from {prediction.changed[concept]:.2f}" if concept in prediction.changed else ""
    if concept in prediction.corrected:
        return f"  corrected{before}"
    return f"  realigned{before}" if before else ""
