"""The report of ``recem compare``."""

import pandas as pd

from recem.analysis.sensitivity.tables import matters
from recem.analysis.side_by_side import SideBySide
from recem.errors import listed
from recem.report.document import (
    ANSWER,
    CONFIRMATION,
    EFFECTS,
    FINDINGS,
    MISSING,
    Block,
    Bullets,
    Command,
    Document,
    Figure,
    Headline,
    Notice,
    Table,
    Text,
)
from recem.report.sections.answer import marks_of
from recem.report.sections.sensitivity import MOST_PANELS, SHARES
from recem.report.text import sensitivity_sentences as sentences
from recem.report.text.glossary import explain_terms
from recem.report.text.labels import Labels
from recem.report.text.wording import (
    Scale,
    exact_text,
    in_percent,
    range_text,
    safe_text,
    stretches_text,
    total_index_text,
)
from recem.version import __version__


def side_by_side_report(comparison: SideBySide) -> Document:
    labels = Labels.of_studies(*comparison.studies.values())
    scale = Scale.of(labels, comparison.metric)
    title = f"{listed(list(comparison.studies))}, side by side"
    document = Document(title, f"What matters to {scale.words} in each?", codes=labels.codes)
    _add_answer(document, comparison, scale)
    points = _study_sentences(comparison, labels)
    document.headline += points
    document.add(FINDINGS, Bullets([Text(point, see=EFFECTS) for point in points]))
    if len(comparison.indices):
        document.add(FINDINGS, *_index_blocks(comparison, scale))
    if comparison.effects:
        document.add(EFFECTS, *_effect_blocks(comparison, scale))
    if len(comparison.scores):
        document.add(CONFIRMATION, _scores(comparison, labels))
    for label, findings in comparison.studies.items():
        if findings.confirmation is None:
            document.add(CONFIRMATION, Text(f"Nothing has been confirmed in {label}, so it has no scores."))
        else:
            document.add(CONFIRMATION, Command(f"To train what {label} recommends", findings.train_command()))
    facts = {
        label: f"{findings.study.name}, for {findings.setting}; {len(findings.trials):,} trials"
        for label, findings in comparison.studies.items()
    }
    methods = (
        f"We compared {len(facts)} studies with recem {__version__}. For each that varied "
        f"settings which bear on {scale.words}, a Gaussian-process surrogate was fitted to its trials alone. A value "
        "counts as safe in all if, in each, it is likely to be within the margin of that setting's best value."
    )
    document.add_methods(methods, facts | {"Version": f"recem {__version__}"})
    document.summary = comparison.summary() | {"files": document.files()}
    explain_terms(document, *(findings.vocabulary for findings in comparison.studies.values()))
    return document


def _add_answer(document: Document, comparison: SideBySide, scale: Scale) -> None:
    labels = scale.labels
    parts = [
        sensitivity.advised
        for sensitivity in comparison.sensitivities.values()
        if sensitivity.advised.verdict == "ranked"
    ]
    names = [name for name in comparison.safe_in_all if any(matters(part.indices[name]) for part in parts)]
    conflicting = [name for name in names if not comparison.safe_in_all[name]]
    texts = [sentences.direction_sentence(scale)]
    if not names:
        verdict = Headline("No shared values can be given", "No shared setting is shown to matter", "none")
    elif len(conflicting) == len(names):
        verdict = Headline("Tune each case by itself", "No value is shown to suit all", "unsure")
    else:
        scope = (
            "every setting that matters"
            if not conflicting
            else f"{len(names) - len(conflicting)} of the {len(names)} settings that matter"
        )
        verdict = Headline(f"One choice suits all studies for {scope}", "Estimated, not tested", "unsure")
        texts.append("To use one configuration everywhere, keep to the values that are safe in all, and test it.")
    if conflicting:
        texts.append(f"No value is shown to be safe in all for {labels.say_all(conflicting)}.")
    document.announce(verdict, Text(" ".join(texts), see=EFFECTS))
    if names:
        document.add(ANSWER, _shared_values(comparison, names, labels))
        shared = {name: stretches_text(comparison.safe_in_all[name]) for name in names if name not in conflicting}
        document.headline += [f"Safe in all for {labels.code(name)}: {values}." for name, values in shared.items()]
    document.announce(*map(Notice, _warnings(comparison, labels)))


def _shared_values(comparison: SideBySide, names: list[str], labels: Labels) -> Table:
    recommended = [marks_of(findings)["recommended"] for findings in comparison.studies.values()]
    rows = [
        [
            stretches_text(comparison.safe_in_all[name]) or "none shown",
            *(exact_text(point.get(name)) for point in recommended),
        ]
        for name in names
    ]
    titles = ["Safe in all", *(f"Recommended for {label} alone" for label in comparison.studies)]
    data = pd.DataFrame(rows, pd.Index(names, name="Setting"), titles).reset_index()
    shown = data.assign(Setting=[labels.say(name, title=True) for name in names])
    return Table(
        "answer_settings",
        "The settings that matter in any study.",
        data,
        shown,
        {(row, 1) for row in range(len(names))},
    )


def _warnings(comparison: SideBySide, labels: Labels) -> list[str]:
    warnings = []
    spaces = [
        findings.space_of(comparison.metric)
        for label, findings in comparison.studies.items()
        if label in comparison.sensitivities
    ]
    names = dict.fromkeys(name for space in spaces for name in space)
    if differing := [name for name in names if len({str(space.get(name)) for space in spaces}) > 1]:
        warnings.append(
            f"Warning: the studies search {labels.say_all(differing)} over different ranges, or not all search "
            "them. A ranking holds for its own study's ranges, so the shares cannot be compared one to one."
        )
    for label, findings in comparison.studies.items():
        if findings.state != "finished":
            warnings.append(f"Warning: the study {label} is {findings.state}.")
        if label in comparison.sensitivities and comparison.sensitivities[label].verdict == "inconclusive":
            warnings.append(f"Warning: the trials of {label} cannot yet say which settings matter.")
        if findings.study.goal == "tune":
            warnings.append(f"Warning: the goal of {label} was to tune, so it says little about importance.")
    return warnings


def _study_sentences(comparison: SideBySide, labels: Labels) -> list[str]:
    points = []
    for label in comparison.studies:
        parts = ["It searches no setting that bears on this score."]
        if sensitivity := comparison.sensitivities.get(label):
            scale = Scale(comparison.measures[label], labels)
            parts = [sentences.verdict_sentence(sensitivity, scale), *sentences.roughness(sensitivity)]
        points.append(f"{label}: {' '.join(parts)}")
    return points


def _index_blocks(comparison: SideBySide, scale: Scale) -> list[Block]:
    table = comparison.indices
    labels = scale.labels
    order = [name for name in comparison.effects if name in set(table["setting"])]
    cells = [total_index_text(row) for row in table.itertuples()]
    grid = table.assign(cell=cells).pivot(index="setting", columns="study", values="cell")
    shown = (
        grid.reindex(index=order, columns=list(comparison.studies))
        .astype(object)
        .fillna(MISSING)
        .rename_axis("Setting")
    )
    shown = shown.rename(index=lambda name: labels.say(name, title=True)).reset_index(allow_duplicates=True)
    caption = "Total indices in percent, with 90% intervals."
    data = in_percent(table.drop(columns="deviation"), SHARES)
    options = {"order": order, "studies": list(comparison.studies), "labels": labels}
    name = f"{labels.slug(scale.name)}_indices"
    return [
        Figure(name, caption, data, ".side_by_side:indices", options, table, f"What matters to {scale.words}"),
        Table(name, f"{caption} {MISSING} marks a setting that a study does not search, or cannot rank.", data, shown),
    ]


def _effect_blocks(comparison: SideBySide, scale: Scale) -> list[Block]:
    labels = scale.labels
    marks = {label: marks_of(findings) for label, findings in comparison.studies.items()}
    rows = []
    for name, effects in comparison.effects.items():
        for label, effect in effects.items():
            values = [exact_text(point.get(name)) for point in marks[label].values()]
            rows.append([name, label, range_text(effect.factor.span), *values, safe_text(effect)])
    data = pd.DataFrame(rows, columns=["Setting", "Study", "Searched", "Default", "Recommended", "Safe values"])
    data["Safe in all"] = [_safe_in_all(comparison, name) for name in data["Setting"]]
    shown = data.assign(Setting=[labels.say(name, title=True) for name in data["Setting"]])
    shown.loc[data["Setting"].duplicated(), ["Setting", "Safe in all"]] = ""
    margins = listed(
        [f"{Scale(measure, labels).margin_text} in {label}" for label, measure in comparison.measures.items()]
    )
    factors = {
        name: {label: effect.factor for label, effect in effects.items()}
        for name, effects in list(comparison.effects.items())[:MOST_PANELS]
    }
    curves = comparison.curves
    figure = Figure(
        f"{labels.slug(scale.name)}_effects",
        "Each setting's effect among the runs that work, as a difference from its best value, with 90% bands.",
        scale.in_units(curves, levels=["mean", "low", "high", "best"]),
        ".side_by_side:effects",
        {"factors": factors, "marks": marks, "safe": comparison.safe_in_all, "scale": scale},
        curves,
        title=f"Effects on {scale.words}",
    )
    return [figure, Table("safe", f"The margin is {margins}.", data, shown)]


def _safe_in_all(comparison: SideBySide, name: str) -> str:
    if name not in comparison.safe_in_all:
        return MISSING
    effects = comparison.effects[name].values()
    if all(effect.safe.all() for effect in effects) and len({str(effect.factor.span) for effect in effects}) == 1:
        return "any"
    return stretches_text(comparison.safe_in_all[name]) or "none shown"


def _scores(comparison: SideBySide, labels: Labels) -> Table:
    scores = comparison.scores
    marked = scores["configuration"] + scores["recommended"].map({True: " (recommended)", False: ""})
    columns = [scores["study"].rename("Study"), marked.rename("Configuration"), scores["seeds"].rename("Seeds")]
    data = scores
    best = set()
    for name in scores.columns[4:]:
        scale = Scale.of(labels, name)
        for _, study_scores in scores.groupby("study")[name]:
            best |= {(study_scores.index[place], len(columns)) for place in scale.best_of(study_scores.tolist())}
        columns.append(scores[name].map(scale.level).rename(scale.heading()))
        data = scale.in_units(data, levels=[name])
    caption = "Means over each study's confirmation seeds. The best in each study is bold."
    return Table("scores", caption, data, pd.concat(columns, axis=1), best)
