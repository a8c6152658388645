"""``recem export`` and ``recem predict``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from recem.config import flags
from recem.errors import InputError, counted, some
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
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Images, folders of them, or tables of images or features.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write a CSV row for each sample, and print none.")] = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="COLUMN", help="A column for --out to copy; by default the ids.")
    ] = None,
    images: Annotated[Path | None, Option(metavar="DIR", help="The folder that holds a table's images.")] = None,
    sheet: Annotated[str, Option(metavar="NAME", help="The worksheet, where a workbook has several.")] = "",
    correct: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Correct a concept or a group. Repeatable.")
    ] = None,
    correct_from_table: Annotated[
        bool, Option("--correct-from-table", help="Correct each row by the filled cells of its own concept columns.")
    ] = False,
    imports: flags.Imports = None,
    as_json: flags.Json = False,
) -> None:
    """Predict the class and the concepts, and apply a person's corrections."""
    if ids and out is None:
        raise InputError("--id names a column for --out FILE to copy.")
    corrections = _parse_corrections(correct or [])
    options: dict[str, Any] = {"correct_from_table": correct_from_table, "images": images, "sheet": sheet}
    with terminal.quiet_stdout():
        from recem.concept.inference.predictor import load
        from recem.user_code.scripts import load_scripts

        load_scripts(imports)
        if out is None:
            predictions = load(model).predict(inputs, corrections, **options)
        else:
            written = load(model).write_csv(inputs, out, corrections, ids=ids or (), **options)
    if out is None:
        lines = [] if as_json else [line for prediction in predictions for line in _lines(prediction)]
        terminal.show({"predictions": [asdict(prediction) for prediction in predictions]}, lines, as_json)
        return
    lines = [f"Wrote {counted(written.rows, 'row')} to {out}"]
    if written.outside:
        lines.append(
            f"Far outside the training data, and not to be trusted: {written.outside:,} (see outside_training)."
        )
    terminal.show({"out": str(out), "rows": written.rows, "outside_training": written.outside}, lines, as_json)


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
    if prediction.outside_training:
        lines.append(f"  Far outside the training data, and not to be trusted: {some(prediction.outside_training)}")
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
