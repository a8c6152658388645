"""The sentences, tables and figures that say which settings matter. Studies and outside tables share them."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from recem.analysis.effects import Effect
from recem.analysis.health import Check
from recem.analysis.sensitivity import MOST_CONFIGURATIONS, Index, Sensitivity
from recem.report import sensitivity_figures as draw
from recem.report.document import Block, Bullets, Document, Figure, Heading, Table, Text
from recem.report.wording import Scale, counted, listed, range_text, safe_text, value_text

SECTION = "Which settings matter"
_MOST_PANELS = 16
_MOST_DOTS = 300


def _matters(index: Index) -> bool:
    return index.total >= 0.05 and index.total_low >= 0.02


def verdict_sentences(found: Sensitivity, scale: Scale, margin: float) -> list[str]:
    name, within = scale.name, scale.amount(margin)
    if found.verdict == "no_effect":
        return [f"No setting moves {name} by as much as {within}: within these ranges, any value will do."]
    if found.verdict == "inconclusive":
        more = f" About {found.needed} configurations in all should settle it." if found.needed else ""
        return [f"The trials cannot yet say which settings matter to {name}: {found.reason}.{more}"]
    ranked = list(found.indices.items())
    leading = [pair for pair in ranked[:3] if _matters(pair[1])] or ranked[:1]
    parts = [f"{k} ({i.total:.0%}, interval {100 * i.total_low:.0f}–{i.total_high:.0%})" for k, i in leading]
    sentences = [f"{name} depends most on {listed(parts)}, in shares of its noise-free variance."]
    if idle := [setting for setting, effect in found.effects.items() if effect.at_most < margin]:
        sentences.append(f"On average over the other settings, {name} moves by less than {within} with {listed(idle)}.")
    return sentences


def advice_sentences(
    found: Sensitivity, scale: Scale, margin: float, others: Mapping[Scale, Sensitivity] | None = None
) -> list[str]:
    """More on the main metric: where to put what matters, what that costs the ``others``, and how much is noise."""
    sentences = []
    if found.verdict == "ranked":
        if not found.fits_well:
            sentences.append(f"That ranking is rough: the surrogate's held-out R² is only {found.fit_r2:.2f}.")
        for name in [k for k, index in found.indices.items() if _matters(index) and found.effects[k].size > margin][:3]:
            effect = found.effects[name]
            safe = f"safe: {safe_text(effect)}" if effect.safe.any() else "no value is yet shown to be safe"
            best = value_text(effect.factor.values[effect.best])
            text = f"{name} changes it by {scale.amount(effect.size)} from worst to best (best: {best}; {safe})."
            sentences.append(" ".join([text, *_costs(effect, others or {}, margin)]))
    if found.noise_share is not None and found.noise_deviation is not None:
        noise = f"a standard deviation of {scale.amount(found.noise_deviation)}"
        sentences.append(f"The seed alone causes {found.noise_share:.0%} of the variance between trials: {noise}.")
    return sentences


def _costs(effect: Effect, others: Mapping[Scale, Sensitivity], margin: float) -> Iterator[str]:
    """The metrics that suffer, beyond their bands, at the values which are advised for the main one."""
    name, advised = effect.factor.name, np.union1d(np.flatnonzero(effect.safe), [effect.best])
    for scale, found in others.items():
        if found.verdict == "ranked" and name in found.indices and _matters(found.indices[name]):
            other = found.effects[name]
            apart = (other.high < other.low[other.best]) | (other.low > other.high[other.best])
            if (cost := (apart * np.abs(other.mean - other.mean[other.best]))[advised].max()) > margin:
                best = value_text(other.factor.values[other.best])
                yield f"Those values leave {scale.name} up to {scale.amount(cost)} from its own best, at {best}."


def summary(found: Sensitivity, margin: float) -> dict[str, Any]:
    keys = ("verdict", "reason", "noise_share", "noise_deviation", "fit_r2", "fit_ceiling", "configurations", "rows")
    result = {key: getattr(found, key) for key in keys} | {"margin": margin, "variance_shares": found.shares}
    result["effects"] = {
        name: {
            "size": e.size,
            "at_most": e.at_most,
            "best": e.factor.values[e.best],
            "safe_range": e.safe_range(),
            "edge": e.edge,
        }
        for name, e in found.effects.items()
    }
    if found.verdict == "ranked":
        result["parameters"] = {name: asdict(index) for name, index in found.indices.items()}
        result["interactions"] = [{"between": [a, b], "share": share} for a, b, share in found.pairs]
    if found.verdict == "inconclusive":
        result["configurations_needed"] = found.needed
    return result


def add_evidence(document: Document, results: Mapping[Scale, Sensitivity], margin: float) -> None:
    document.summary["metrics"] = {scale.name: summary(found, margin) for scale, found in results.items()}
    if not results:
        return
    keys = ("verdict", "configurations", "rows", "noise_share", "fit_r2", "fit_ceiling")
    overview = pd.DataFrame(
        [{"metric": s.name} | {key: getattr(found, key) for key in keys} for s, found in results.items()]
    )
    titles = [
        "Metric",
        "Verdict",
        "Configurations",
        "Trials",
        "Seed noise share",
        "Held-out R²",
        "R² that noise allows",
    ]
    caption = "The verdict on each metric. A setting that cannot affect a metric is left out of it."
    if overview["configurations"].max() > MOST_CONFIGURATIONS:
        caption += f" The surrogate is fitted to a random {MOST_CONFIGURATIONS:,} of the configurations."
    document.add(SECTION, Table("verdicts", caption, overview, overview.map(_two_places).set_axis(titles, axis=1)))
    if split := [{"metric": scale.name} | found.shares for scale, found in results.items() if found.shares]:
        caption = "Where the variance between trials comes from. Without replicates, seed noise counts as unexplained."
        document.add(SECTION, Figure("variance", caption, draw.shares(table := pd.DataFrame(split)), table))
    for number, (scale, found) in enumerate(results.items(), start=1):
        if found.effects:
            document.add(SECTION, Heading(scale.name), *_metric_blocks(f"metric{number}", scale, found, margin))


def add_checks(document: Document, checks: list[Check]) -> None:
    document.summary["health"] = [{"name": check.name, "ok": check.ok, "text": check.text} for check in checks]
    if checks:
        ordered = sorted(checks, key=lambda check: check.ok)
        document.add("Health checks", Bullets([f"{'Fine' if check.ok else 'Note'}: {check.text}" for check in ordered]))


def _two_places(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) and not np.isnan(value) else value_text(value)


def _metric_blocks(name: str, scale: Scale, found: Sensitivity, margin: float) -> list[Block]:
    ranked = found.verdict == "ranked"
    order = list(found.indices if ranked else found.effects)  # without a ranking, no order may suggest one
    data, shown = _settings_tables(found, order, scale)
    blocks: list[Block] = [Text(" ".join(verdict_sentences(found, scale, margin)))]
    if ranked:
        caption = f"Sobol indices of {scale.name}. They hold for the ranges searched, and need not sum to 100%."
        blocks.append(Figure(f"{name}_indices", caption, draw.indices(data), data))
    if ranked and found.pairs:
        blocks.append(
            Text(f"The strongest interactions: {listed([f'{a} with {b} ({s:.0%})' for a, b, s in found.pairs])}.")
        )
    caption = (
        f"Effects on {scale.name}{', in points' if scale.points else ''}, averaged over the other settings. "
        f"A safe value is within {scale.amount(margin)} of the best with 95% probability; "
        "the others are not thereby shown to be worse."
    )
    blocks.append(Table(f"{name}_settings", caption, data, shown))
    factors = {setting: found.effects[setting].factor for setting in order[:_MOST_PANELS]}
    curves = effect_table(found, order)
    caption = (
        f"Each setting's effect on {scale.name}, with its 90% band. Dots are configurations, less the other settings' "
        "main effects; the outermost 4% may lie off the scale. Green marks the safe values."
    )
    return [*blocks, Figure(f"{name}_effects", caption, draw.effects(curves, factors, scale), curves)]


def _settings_tables(found: Sensitivity, order: list[str], scale: Scale) -> tuple[pd.DataFrame, pd.DataFrame]:
    data, shown = [], []
    for name in order:
        effect, index, ranked = found.effects[name], found.indices[name], found.verdict == "ranked"
        span, best = range_text(effect.factor.span), effect.factor.values[effect.best]
        facts = {"effect": effect.size, "effect_at_most": effect.at_most, "best": best, "safe": safe_text(effect)}
        data.append({"setting": name, "range": span} | (asdict(index) if ranked else {}) | facts)
        total = f"{index.total:.2f} [{index.total_low:.2f}, {index.total_high:.2f}]"
        shown.append(
            {"Setting": name, "Range": span}
            | ({"First order": f"{index.first_order:.2f}", "Total [90%]": total} if ranked else {})
            | {"Effect": scale.level(effect.size), "At most": scale.level(effect.at_most)}
            | ({"Best": value_text(best if _matters(index) else None)} if ranked else {})
            | {"Safe": safe_text(effect)}
        )
    return pd.DataFrame(data), pd.DataFrame(shown)


def effect_table(found: Sensitivity, order: list[str]) -> pd.DataFrame:
    """Each setting's curve, then its partial residuals: the configurations less the other settings' main effects."""
    points, pulls = found.points.iloc[:: -(-len(found.points) // _MOST_DOTS)], {}
    for name, effect in found.effects.items():
        pulls[name] = np.r_[effect.mean - effect.mean.mean(), 0][effect.factor.levels(points[name])]
    residuals, parts = points.index.to_numpy() - sum(pulls.values()), []
    for name in order:
        effect, active = found.effects[name], points[name].notna().to_numpy()
        curve = {"mean": effect.mean, "low": effect.low, "high": effect.high, "safe": effect.safe}
        parts.append(
            pd.DataFrame({"setting": name, "row": "curve", "value": np.array(effect.factor.values, object), **curve})
        )
        trials = {"value": points[name].to_numpy(object)[active], "mean": (residuals + pulls[name])[active]}
        parts.append(pd.DataFrame({"setting": name, "row": "trial", **trials}))
    return pd.concat(parts, ignore_index=True)


def add_along_curve(document: Document, steps: Mapping[int, Sensitivity]) -> None:
    rows = [
        {"corrections": step, "setting": name, "deviation": index.deviation}
        | {k: getattr(index, k) for k in ("total", "total_low", "total_high")}
        for step, found in steps.items()
        if found.verdict == "ranked"
        for name, index in found.indices.items()
    ]
    document.summary["along_curve"] = rows
    if not steps:
        return
    document.add(SECTION, Heading("Along the intervention curve"))
    if rows:
        caption = "Each setting's total effect on validation accuracy, as a standard deviation, as corrections add up."
        caption += " Grey figures cannot be told from zero."
        document.add(SECTION, Figure("along_curve", caption, draw.along_curve(table := pd.DataFrame(rows)), table))
    if unranked := [str(step) for step, found in steps.items() if found.verdict != "ranked"]:
        document.add(SECTION, Text(f"No ranking can be given for the accuracy after {listed(unranked)} corrections."))


def trials_table(trials: pd.DataFrame, columns: list[str], most: int = 2000) -> Table:
    caption = f"{counted(len(trials), 'trial')}." + (f" The first {most:,} are shown." if len(trials) > most else "")
    shown = trials[columns].head(most).map(lambda v: f"{v:.5g}" if isinstance(v, float) and v == v else value_text(v))
    return Table("trials", f"{caption} The CSV file has every row and column.", trials, shown, interactive=True)
