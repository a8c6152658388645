"""The tables and figures that say which settings matter. Studies and outside tables share them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis import sensitivity_tables as tables
from recem.analysis.findings import Findings
from recem.analysis.fit import MOST_CONFIGURATIONS
from recem.analysis.health import Check
from recem.analysis.sensitivity import Sensitivity
from recem.analysis.sensitivity_tables import matters
from recem.analysis.table_findings import TableFindings
from recem.errors import counted, listed
from recem.report.document import Block, Bullets, Document, Figure, Heading, Table, Text
from recem.report.sensitivity_sentences import direction_sentence, failure_sentences, verdict_sentences
from recem.report.wording import Scale, range_text, safe_text, value_text

SECTION = "Which settings matter"
_MOST_PANELS = 16
_OVERVIEW_TITLES = [
    "Metric",
    "Verdict",
    "Configurations",
    "Trials",
    "Seed noise share",
    "Held-out R²",
    "R² that noise allows",
]


def by_scale(findings: Findings | TableFindings) -> dict[Scale, Sensitivity]:
    return {Scale(findings.measure(name)): found for name, found in findings.sensitivities.items()}


def add_evidence(document: Document, results: Mapping[Scale, Sensitivity], hidden: Sequence[str] = ()) -> None:
    if not results:
        return
    by_name = {scale.name: found for scale, found in results.items()}
    overview = tables.overview(by_name)
    caption = "The verdict on each metric. A setting that cannot affect a metric is left out of it."
    if overview["configurations"].max() > MOST_CONFIGURATIONS:
        caption += f" The surrogate is fitted to a random {MOST_CONFIGURATIONS:,} of the configurations."
    shown = overview.map(_two_places).set_axis(_OVERVIEW_TITLES, axis=1)
    document.add(SECTION, Table("verdicts", caption, overview, shown))
    if len(shares := tables.variance_shares(by_name)):
        caption = "Where the variance between trials comes from. Without replicates, seed noise counts as unexplained."
        document.add(SECTION, Figure("variance", caption, shares, chart="shares"))
    for number, (scale, found) in enumerate(results.items(), start=1):
        if found.effects:
            text = Text(" ".join([direction_sentence(scale), *verdict_sentences(found, scale, hidden)]))
            document.add(SECTION, Heading(scale.name), text, *_metric_blocks(f"metric{number}", scale, found))
        if found.failures:
            document.add(SECTION, *_failure_blocks(f"metric{number}", scale, found))


def add_checks(document: Document, checks: list[Check]) -> None:
    if checks:
        ordered = sorted(checks, key=lambda check: check.ok)
        document.add("Health checks", Bullets([f"{_standing(check)}: {check.text}" for check in ordered]))


def _standing(check: Check) -> str:
    if check.ok:
        return "Fine"
    return "Undecided" if check.undecided else "Note"


def _two_places(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) and not np.isnan(value) else value_text(value)


def _failure_blocks(name: str, scale: Scale, found: Sensitivity) -> list[Block]:
    assert found.failures is not None
    blocks: list[Block] = [Heading(f"{scale.name}: where training works")]
    blocks.append(Text(" ".join(failure_sentences(found, scale))))
    if restricted := found.failures.restricted:
        caption = "The chance that a trial goes wrong, averaged over the other settings. Green marks the working range."
        options = {"factors": {factor.name: factor for factor in restricted}}
        blocks.append(Figure(f"{name}_risks", caption, tables.risks(found.failures), chart="risks", options=options))
    if found.working and found.working.effects:
        blocks += _metric_blocks(f"{name}_working", scale, found.working, " among the runs that work")
    return blocks


def _metric_blocks(name: str, scale: Scale, found: Sensitivity, among: str = "") -> list[Block]:
    ranked = found.verdict == "ranked"
    order = list(found.indices if ranked else found.effects)  # without a ranking, no order may suggest one
    data, shown = _settings_tables(found, order, scale)
    blocks: list[Block] = []
    if ranked:
        caption = f"Sobol indices of {scale.name}{among}. They hold for the ranges searched, and need not sum to 100%."
        blocks.append(Figure(f"{name}_indices", caption, data, chart="indices"))
    if ranked and found.pairs:
        blocks.append(
            Text(f"The strongest interactions: {listed([f'{a} with {b} ({s:.0%})' for a, b, s in found.pairs])}.")
        )
    caption = (
        f"Effects on {scale.name}{among}{', in points' if scale.points else ''}, averaged over the other settings. "
        f"A safe value is likely to be within {scale.margin_text} of the best; "
        "the others are not thereby shown to be worse."
    )
    if found.working:
        caption += (
            " Best values are those of the runs that work. More values may be safe while all settings keep to their "
            "working ranges; the table of the runs that work has them."
        )
    blocks.append(Table(f"{name}_settings", caption, data, shown))
    factors = {setting: found.effects[setting].factor for setting in order[:_MOST_PANELS]}
    curves = tables.effects_with_trials(found, order, scale.measure.criterion)
    caption = (
        f"Each setting's effect on {scale.name}{among}, with its 90% band. Dots are configurations, less the other "
        "settings' main effects; the outermost 4% may lie off the scale. Green marks the safe values."
    )
    options = {"factors": factors, "scale": scale}
    return [*blocks, Figure(f"{name}_effects", caption, curves, chart="effects", options=options)]


def _settings_tables(found: Sensitivity, order: list[str], scale: Scale) -> tuple[pd.DataFrame, pd.DataFrame]:
    ranked = found.verdict == "ranked"
    data = []
    shown = []
    for name in order:
        effect = found.effects[name]
        index = found.indices[name]
        span = range_text(effect.factor.span)
        best = effect.factor.values[effect.best]
        facts = {"effect": effect.size, "effect_at_most": effect.at_most, "best": best, "safe": safe_text(effect)}
        data.append({"setting": name, "range": span} | (asdict(index) if ranked else {}) | facts)
        row = {"Setting": name, "Range": span}
        if ranked:
            row["First order"] = f"{index.first_order:.2f}"
            row["Total [90%]"] = f"{index.total:.2f} [{index.total_low:.2f}, {index.total_high:.2f}]"
        row["Effect"] = scale.level(effect.size)
        row["At most"] = scale.level(effect.at_most)
        if ranked:
            row["Best"] = value_text(best if matters(found.advised.indices[name]) else None)
        row["Safe"] = safe_text(effect)
        shown.append(row)
    return pd.DataFrame(data), pd.DataFrame(shown)


def trials_table(trials: pd.DataFrame, columns: list[str], most: int = 2000) -> Table:
    caption = f"{counted(len(trials), 'trial')}." + (f" The first {most:,} are shown." if len(trials) > most else "")
    shown = trials[columns].head(most).map(lambda v: f"{v:.5g}" if isinstance(v, float) and v == v else value_text(v))
    return Table("trials", f"{caption} The CSV file has every row and column.", trials, shown, interactive=True)
