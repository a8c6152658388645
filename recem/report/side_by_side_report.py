"""The report of ``recem compare``."""

import pandas as pd

import recem
from recem.analysis.sensitivity_tables import matters
from recem.analysis.side_by_side import SideBySide
from recem.errors import listed
from recem.report import sensitivity_sentences as sentences
from recem.report.document import FINDINGS, Bullets, Document, Figure, Table, Text
from recem.report.wording import MISSING, Scale, range_text, safe_text, stretches_text

_MOST_PANELS = 16


def side_by_side_report(found: SideBySide) -> Document:
    document = Document(f"{listed(list(found.studies))}, side by side", f"What matters to {found.metric} in each?")
    scale = Scale(next(iter(found.measures.values())))
    document.headline = [sentences.direction_sentence(scale), *_study_sentences(found), *_shared_sentences(found)]
    document.add(FINDINGS, Bullets(document.headline))
    if len(found.indices):
        document.add("What matters in each", *_index_blocks(found))
    if found.effects:
        document.add("Effects and safe values", *_effect_blocks(found, scale))
    if len(found.scores):
        document.add("Scores", _scores(found))
    if unconfirmed := [label for label, own in found.studies.items() if own.confirmation is None]:
        document.add("Scores", Text(f"Nothing has been confirmed in {listed(unconfirmed)}, so there are no scores."))
    facts = {
        label: f"{own.study.name}, for {own.setting}; {len(own.trials):,} trials"
        for label, own in found.studies.items()
    }
    document.add_provenance(facts | {"Version": f"recem {recem.__version__}"})
    document.summary = found.summary() | {"files": document.files()}
    return document


def _study_sentences(found: SideBySide) -> list[str]:
    points = []
    for label, own in found.studies.items():
        sensitivity = found.sensitivities.get(label)
        if sensitivity is None:
            text = "It searches no setting that bears on this metric."
        else:
            text = sentences.verdict_sentences(sensitivity, Scale(found.measures[label]))[0]
            if sensitivity.verdict == "ranked" and not sensitivity.trusted:
                text += " That ranking is rough; see the study's own health checks."
        if own.state != "finished":
            text += f" The study is {own.state}."
        if own.study.goal == "tune":
            text += " Its goal was to tune, so it says little about importance."
        points.append(f"{label}: {text}")
    return points


def _shared_sentences(found: SideBySide) -> list[str]:
    points = []
    for name, safe in found.safe_in_all.items():
        parts = [own.advised for own in found.sensitivities.values()]
        if not any(part.verdict == "ranked" and matters(part.indices[name]) for part in parts):
            continue
        each = "; ".join(f"{label}: {safe_text(effect)}" for label, effect in found.effects[name].items())
        if safe:
            points.append(f"Safe in all for {name}: {stretches_text(safe)}.")
        else:
            points.append(f"No value of {name} is shown to be safe in all ({each}).")
    spaces = [own.space_of(found.metric) for label, own in found.studies.items() if label in found.sensitivities]
    names = dict.fromkeys(name for space in spaces for name in space)
    if differing := [name for name in names if len({str(space.get(name)) for space in spaces}) > 1]:
        points.append(
            f"Warning: the studies search {listed(differing)} over different ranges, or not all search them. An index "
            "holds for its own study's ranges, so the shares cannot be compared one to one."
        )
    return points


def _index_blocks(found: SideBySide) -> list[Figure | Table]:
    data = found.indices
    order = [name for name in found.effects if name in set(data["setting"])]
    cells = [f"{row.total:.2f} [{row.total_low:.2f}, {row.total_high:.2f}]" for row in data.itertuples()]
    grid = data.assign(cell=cells).pivot(index="setting", columns="study", values="cell")
    shown = grid.reindex(index=order, columns=list(found.studies)).fillna(MISSING).rename_axis("Setting")
    caption = f"Total indices of {found.metric}, with 90% intervals."
    options = {"order": order, "studies": list(found.studies)}
    return [
        Figure("indices", caption, data, chart="indices_by_study", options=options),
        Table(
            "indices",
            f"{caption} {MISSING} marks a setting that a study does not search, or cannot rank.",
            data,
            shown.reset_index(allow_duplicates=True),
        ),
    ]


def _effect_blocks(found: SideBySide, scale: Scale) -> list[Figure | Table]:
    rows = []
    for name, effects in found.effects.items():
        ranges = dict.fromkeys(range_text(effect.factor.span) for effect in effects.values())
        own = [safe_text(effects[label]) if label in effects else MISSING for label in found.studies]
        shared = (stretches_text(found.safe_in_all[name]) or "none shown") if name in found.safe_in_all else MISSING
        rows.append([name, "; ".join(ranges), *own, "any" if set(own) == {"any"} and len(ranges) == 1 else shared])
    titles = ["Setting", "Range", *(f"Safe: {label}" for label in found.studies), "Safe in all"]
    table = pd.DataFrame(rows, columns=titles)
    margins = listed([f"{Scale(measure).margin_text} in {label}" for label, measure in found.measures.items()])
    factors = {
        name: {label: effect.factor for label, effect in effects.items()}
        for name, effects in list(found.effects.items())[:_MOST_PANELS]
    }
    caption = "Each setting's effect among the runs that work, as a difference from its best value, with 90% bands."
    options = {"factors": factors, "studies": list(found.studies), "scale": scale}
    return [
        Figure("effects", caption, found.curves, chart="effects_by_study", options=options),
        Table("safe", f"A safe value is likely to be within the margin of the best: {margins}.", table, table),
    ]


def _scores(found: SideBySide) -> Table:
    data = found.scores
    labels = data["configuration"] + data["recommended"].map({True: " (recommended)", False: ""})
    shown = pd.DataFrame({"Study": data["study"], "Configuration": labels, "Seeds": data["seeds"]})
    first = next(iter(found.studies.values()))
    for name in data.columns[4:]:
        scale = Scale(first.measure(name))
        shown[scale.heading] = data[name].map(scale.level)
    return Table("scores", "Means over each study's confirmation seeds.", data, shown)
