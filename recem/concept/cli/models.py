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

_SHOWN = 15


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
    how_good = f"test accuracy {accuracy:.4f}"
    if (balanced := scores["trial"].get("test.balanced_accuracy")) is not None:
        how_good += f", balanced {balanced:.4f}"
    line = f"Exported {scores['configuration']!r} (trial {scores['trial_id']}, {how_good}) to {to}"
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
        predictions = load(model).predict(inputs, _said(correct or []))
    lines = [] if as_json else [line for prediction in predictions for line in _lines(prediction)]
    terminal.show({"predictions": [asdict(prediction) for prediction in predictions]}, lines, as_json)


def _said(corrections: list[str]) -> dict[str, str]:
    """Split at the last equals sign, since a user's concept may have one in its name."""
    said: dict[str, str] = {}
    for text in corrections:
        name, _, value = map(str.strip, text.rpartition("="))
        if not name or said.setdefault(name, value) != value:
            raise InputError(f"--correct takes NAME=VALUE, with one value for each name; got {text!r}.")
    return said


def _lines(found: "Prediction") -> list[str]:
    lines = [f"{found.input}: {found.label} ({found.classes[found.label]:.1%})"]
    if found.corrected:
        lines[0] += f"; before the corrections, {found.label_before}"
    moved = sorted(
        found.concepts, key=lambda n: (n not in found.corrected, n not in found.changed, -abs(found.contributions[n]))
    )
    width = max(len("concept"), *map(len, moved[:_SHOWN]))
    lines.append(f"  {'concept':<{width}}  probability  contribution")
    for name in moved[:_SHOWN]:
        note = _note(found, name)
        lines.append(f"  {name:<{width}}  {found.concepts[name]:>11.2f}  {found.contributions[name]:>+12.2f}{note}")
    if len(moved) > _SHOWN:
        lines.append(f"  and {len(moved) - _SHOWN} more; --json has them all")
    return [*lines, f"  Ask next about: {found.ask_next or 'nothing; every concept is corrected'}"]


def _note(found: "Prediction", concept: str) -> str:
    """What the corrections did to a concept."""
    before = f" from {found.changed[concept]:.2f}" if concept in found.changed else ""
    if concept in found.corrected:
        return f"  corrected{before}"
    return f"  realigned{before}" if before else ""
