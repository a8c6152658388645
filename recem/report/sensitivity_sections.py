"""The sentences, tables and figures that say which settings matter. Studies and outside tables share them."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis import sensitivity_tables as tables
from recem.analysis.effects import Effect
from recem.analysis.findings import Findings
from recem.analysis.health import Check
from recem.analysis.sensitivity import MOST_CONFIGURATIONS, Sensitivity
from recem.analysis.sensitivity_tables import matters
from recem.analysis.table_findings import TableFindings
from recem.errors import counted, listed
from recem.report.document import Block, Bullets, Document, Figure, Heading, Table, Text
from recem.report.wording import Scale, range_text, safe_text, value_text

SECTION = "Which settings matter"
_MOST_PANELS = 16
_MOST_NAMED = 3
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


def verdict_sentences(found: Sensitivity, scale: Scale) -> list[str]:
    name = scale.name
    within = scale.margin_text
    if found.verdict == "no_effect":
        return [f"No setting moves {name} by as much as {within}: within these ranges, any value will do."]
    if found.verdict == "inconclusive":
        more = f" About {found.needed} configurations in all should settle it." if found.needed else ""
        return [f"The trials cannot yet say which settings matter to {name}: {found.reason}.{more}"]
    ranked = list(found.indices.items())
    leading = [(setting, index) for setting, index in ranked[:_MOST_NAMED] if matters(index)] or ranked[:1]
    parts = [
        f"{setting} ({index.total:.0%}, interval {100 * index.total_low:.0f}–{index.total_high:.0%})"
        for setting, index in leading
    ]
    sentences = [f"{name} depends most on {listed(parts)}, in shares of its noise-free variance."]
    if idle := [setting for setting, effect in found.effects.items() if effect.at_most < scale.margin]:
        sentences.append(f"On average over the other settings, {name} moves by less than {within} with {listed(idle)}.")
    return sentences


def advice_sentences(found: Sensitivity, scale: Scale, others: Mapping[Scale, Sensitivity] | None = None) -> list[str]:
    """More on the main metric: where to put what matters, what that costs the ``others``, and how much is noise."""
    sentences = []
    if found.verdict == "ranked":
        if not found.fits_well:
            sentences.append(f"That ranking is rough: the surrogate's held-out R² is only {found.fit_r2:.2f}.")
        effects = [found.effects[name] for name, index in found.indices.items() if matters(index)]
        for effect in [effect for effect in effects if effect.size > scale.margin][:_MOST_NAMED]:
            safe = f"safe: {safe_text(effect)}" if effect.safe.any() else "no value is yet shown to be safe"
            best = value_text(effect.factor.values[effect.best])
            size = scale.amount(effect.size)
            text = f"{effect.factor.name} changes it by {size} from worst to best (best: {best}; {safe})."
            sentences.append(" ".join([text, *_costs(effect, others or {})]))
    if found.noise_share is not None and found.noise_deviation is not None:
        noise = f"a standard deviation of {scale.amount(found.noise_deviation)}"
        sentences.append(f"The seed alone causes {found.noise_share:.0%} of the variance between trials: {noise}.")
    return sentences


def _costs(effect: Effect, others: Mapping[Scale, Sensitivity]) -> Iterator[str]:
    for scale, found in others.items():
        cost = tables.cost_of_advice(effect, found)
        if cost > scale.margin:
            other = found.effects[effect.factor.name]
            best = value_text(other.factor.values[other.best])
            yield f"Those values leave {scale.name} up to {scale.amount(cost)} from its own best, at {best}."


def add_evidence(document: Document, results: Mapping[Scale, Sensitivity]) -> None:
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
            document.add(SECTION, Heading(scale.name), *_metric_blocks(f"metric{number}", scale, found))


def add_checks(document: Document, checks: list[Check]) -> None:
    if checks:
        ordered = sorted(checks, key=lambda check: check.ok)
        document.add("Health checks", Bullets([f"{'Fine' if check.ok else 'Note'}: {check.text}" for check in ordered]))


def _two_places(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) and not np.isnan(value) else value_text(value)


def _metric_blocks(name: str, scale: Scale, found: Sensitivity) -> list[Block]:
    ranked = found.verdict == "ranked"
    order = list(found.indices if ranked else found.effects)  # without a ranking, no order may suggest one
    data, shown = _settings_tables(found, order, scale)
    blocks: list[Block] = [Text(" ".join(verdict_sentences(found, scale)))]
    if ranked:
        caption = f"Sobol indices of {scale.name}. They hold for the ranges searched, and need not sum to 100%."
        blocks.append(Figure(f"{name}_indices", caption, data, chart="indices"))
    if ranked and found.pairs:
        blocks.append(
            Text(f"The strongest interactions: {listed([f'{a} with {b} ({s:.0%})' for a, b, s in found.pairs])}.")
        )
    caption = (
        f"Effects on {scale.name}{', in points' if scale.points else ''}, averaged over the other settings. "
        f"A safe value is within {scale.margin_text} of the best with 95% probability; "
        "the others are not thereby shown to be worse."
    )
    blocks.append(Table(f"{name}_settings", caption, data, shown))
    factors = {setting: found.effects[setting].factor for setting in order[:_MOST_PANELS]}
    curves = tables.effects_with_trials(found, order)
    caption = (
        f"Each setting's effect on {scale.name}, with its 90% band. Dots are configurations, less the other settings' "
        "main effects; the outermost 4% may lie off the scale. Green marks the safe values."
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
            row["Best"] = value_text(best if matters(index) else None)
        row["Safe"] = safe_text(effect)
        shown.append(row)
    return pd.DataFrame(data), pd.DataFrame(shown)


def trials_table(trials: pd.DataFrame, columns: list[str], most: int = 2000) -> Table:
    caption = f"{counted(len(trials), 'trial')}." + (f" The first {most:,} are shown." if len(trials) > most else "")
    shown = trials[columns].head(most).map(lambda v: f"{v:.5g}" if isinstance(v, float) and v == v else value_text(v))
    return Table("trials", f"{caption} The CSV file has every row and column.", trials, shown, interactive=True)
