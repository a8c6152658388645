"""The tables and figures that say which settings matter. Studies and outside tables share them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from recem.analysis.sensitivity import tables
from recem.analysis.sensitivity.interaction import interaction_map
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.surrogate.fit import MOST_CONFIGURATIONS
from recem.errors import listed
from recem.report.document import (
    EFFECTS,
    FAILURES,
    MISSING,
    Block,
    Bullets,
    Document,
    Figure,
    Fold,
    Heading,
    Marks,
    Table,
    Text,
)
from recem.report.text import sensitivity_sentences as sentences
from recem.report.text.labels import Labels
from recem.report.text.wording import (
    Scale,
    exact_text,
    in_percent,
    range_text,
    safe_text,
    share_text,
    total_index_text,
    value_text,
    with_unit_column,
)

MOST_PANELS = 16
SHARES = ["first_order", "first_order_low", "first_order_high", "total", "total_low", "total_high"]
_VERDICTS = {"no_effect": "no setting matters", "inconclusive": "cannot tell yet"}


@dataclass(frozen=True)
class Evidence:
    """The blocks about one metric, over all runs or among those that work."""

    sensitivity: Sensitivity
    scale: Scale
    marks: Marks
    working: bool = False

    @staticmethod
    def behind_advice(sensitivity: Sensitivity, scale: Scale, marks: Marks) -> "Evidence":
        """Return the evidence that advice rests on. Where runs go wrong, it is that among the others."""
        return Evidence(sensitivity.advised, scale, marks, working=sensitivity.advised is not sensitivity)

    @property
    def heading(self) -> str:
        return f"Effects on {self._subject}"

    def finding(self, text: str) -> Text:
        """Return a sentence about this evidence, linked to the table that has its numbers."""
        return Text(text, see=self.heading)

    @property
    def _ranked(self) -> bool:
        return self.sensitivity.verdict == "ranked"

    @property
    def _order(self) -> list[str]:
        """The settings, by their indices only where they are ranked: otherwise no order may suggest a ranking."""
        return list(self.sensitivity.indices if self._ranked else self.sensitivity.effects)

    @property
    def _subject(self) -> str:
        return self.scale.words + (", among the runs that work" if self.working else "")

    def _name(self, kind: str) -> str:
        stem = self.scale.labels.slug(self.scale.name)
        return f"{stem}_working_{kind}" if self.working else f"{stem}_{kind}"

    def _figure(
        self, kind: str, title: str, caption: str, data: pd.DataFrame, drawn: pd.DataFrame, **options: Any
    ) -> Figure:
        return Figure(
            self._name(kind), caption, data, f".sensitivity:{kind}", options, drawn, f"{title} {self._subject}"
        )

    def picture(self) -> Figure:
        """Return the figure of what matters: the indices, or without a ranking the possible effects."""
        rows = self._rows()
        data = self._in_units(rows)
        if not self._ranked:
            caption = "How far each setting may move the score, beside the margin. The order is no ranking."
            return self._figure("sizes", "Possible effects on", caption, data, rows, scale=self.scale)
        caption = (
            "Each setting's total index, and within it its first-order index. They hold for the ranges searched, and "
            "need not sum to 100%."
        )
        if self.scale.measure.log:
            caption += " They are of the score's logarithm."
        return self._figure("indices", "What matters to", caption, data, rows, labels=self.scale.labels)

    def _rows(self) -> pd.DataFrame:
        rows = []
        for name in self._order:
            effect = self.sensitivity.effects[name]
            row: dict[str, Any] = {"setting": name, "range": range_text(effect.factor.span)}
            row |= {kind: point.get(name) for kind, point in self.marks.items()}
            if self._ranked:
                row |= {key: value for key, value in asdict(self.sensitivity.indices[name]).items() if key in SHARES}
            sizes = {"effect": effect.size, "effect_at_least": effect.at_least, "effect_at_most": effect.at_most}
            rows.append(row | sizes | {"best": effect.factor.values[effect.advised], "safe": safe_text(effect)})
        table = pd.DataFrame(rows, dtype=object)  # or a whole number among fractions would become one
        return table.astype({name: float for name in table if name in SHARES or name.startswith("effect")})

    def _in_units(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self.scale.in_units(in_percent(rows, SHARES), gaps=["effect", "effect_at_least", "effect_at_most"])

    def table(self, with_best: bool) -> Table:
        shown = []
        for name in self._order:
            effect = self.sensitivity.effects[name]
            row = {"Setting": self.scale.labels.say(name, title=True), "Searched": range_text(effect.factor.span)}
            row |= {kind.capitalize(): exact_text(point.get(name)) for kind, point in self.marks.items()}
            row["Safe values"] = safe_text(effect)
            if self._ranked and with_best:
                best = (
                    effect.factor.values[effect.advised]
                    if tables.matters(self.sensitivity.advised.indices[name])
                    else None
                )
                row["Best for this score alone"] = value_text(best)
            row[f"Worst to best{self.scale.gap_unit}"] = self.scale.effect_size(effect)
            if self._ranked:
                row["Total index (%)"] = total_index_text(self.sensitivity.indices[name])
            shown.append(row)
        caption = (
            f"Effects on {self._subject}, averaged over the other settings, with 90% intervals. The margin is "
            f"{self.scale.margin_text}. A value outside the safe ones is not thereby shown to be worse."
        )
        if self.sensitivity.working:
            caption += " More values may be safe among the runs that work; their own table has them."
        return Table(self._name("settings"), caption, self._in_units(self._rows()), pd.DataFrame(shown))

    def effects(self) -> Figure:
        factors = {name: self.sensitivity.effects[name].factor for name in self._order[:MOST_PANELS]}
        curves = tables.effects_with_trials(self.sensitivity, self._order, self.scale.measure.criterion)
        caption = (
            "The score as one setting varies, averaged over the others, with its 90% band. Dots are configurations, "
            "less the other settings' effects; the outermost 4% may lie off the scale."
        )
        if len(self._order) > MOST_PANELS:
            caption += f" The first {MOST_PANELS} settings are drawn, and the CSV file has all."
        data = self.scale.in_units(curves, levels=["mean", "low", "high"])
        return self._figure(
            "effects", "Effects on", caption, data, curves, factors=factors, scale=self.scale, marks=self.marks
        )

    def interactions(self, with_map: bool) -> list[Block]:
        sensitivity = self.sensitivity
        labels = self.scale.labels
        if not (self._ranked and sensitivity.fits_well and len(sensitivity.indices) > 1):
            return []
        if not sensitivity.pairs:
            return [Text("No interaction between two settings is estimated at 1% of the variation or more.")]
        pairs = [
            f"{labels.say(first)} with {labels.say(second)}, at {share:.0%}"
            for first, second, share in sensitivity.pairs
        ]
        text = Text(f"The strongest interactions, as shares of the variation: {'; '.join(pairs)}.")
        if not with_map:
            return [text]
        pair = [factor for name in sensitivity.pairs[0][:2] for factor in sensitivity.factors if factor.name == name]
        grid = interaction_map(sensitivity, self.scale.measure.criterion)
        data = self.scale.in_units(grid.assign(first_setting=pair[0].name, second_setting=pair[1].name), ["mean"])
        caption = "The surrogate's score over the two settings that interact most, averaged over the others."
        options = {"pair": pair, "scale": self.scale, "marks": self.marks}
        return [text, self._figure("interaction", "The strongest interaction in", caption, data, grid, **options)]


def main_picture(sensitivity: Sensitivity, scale: Scale, marks: Marks) -> Figure:
    """Return the main metric's picture for the findings: among the runs that work, if only those give a ranking."""
    if sensitivity.verdict != "ranked" and sensitivity.advised.verdict == "ranked":
        return Evidence.behind_advice(sensitivity, scale, marks).picture()
    return Evidence(sensitivity, scale, marks).picture()


def main_points(document: Document, sensitivity: Sensitivity, scale: Scale, changed: Collection[str]) -> list[Text]:
    """Return the findings' list items on the main metric. The one on failures is also noted for the terminal."""
    points = []
    if failures := " ".join(sentences.failure_sentences(sensitivity, scale)):
        points.append(Text(failures, see=FAILURES))
        document.headline.append(failures)
    about_effects = sentences.working_sentences(sensitivity, scale) + sentences.leave_alone(sensitivity, scale, changed)
    return points + list(map(Evidence.behind_advice(sensitivity, scale, {}).finding, about_effects))


def add_effects(
    document: Document,
    sensitivities: Mapping[str, Sensitivity],
    labels: Labels,
    marks: Marks,
    *,
    has_answer: bool,
    hidden: Sequence[str] = (),
) -> None:
    """Add the section on each setting's effects, and on the margins that were taken from the values.

    The first metric is the main one. If it ``has_answer``, its own best values are left out, since they would be a
    second answer.
    """
    if len(sensitivities) > 1:
        document.add(EFFECTS, _overview(sensitivities, labels))
    document.add(EFFECTS, *map(Text, sentences.margin_sentences([Scale.of(labels, name) for name in sensitivities])))
    drawn = {block.name for block in document.blocks() if isinstance(block, Figure)}
    for number, (name, sensitivity) in enumerate(sensitivities.items(), start=1):
        if not sensitivity.effects:
            continue
        scale = Scale.of(labels, name)
        parts = [Evidence(sensitivity, scale, marks)]
        if sensitivity.advised is not sensitivity:
            parts.append(Evidence.behind_advice(sensitivity, scale, marks))
        with_pairs = [part for part in parts if part.sensitivity.verdict == "ranked" and part.sensitivity.pairs]
        mapped = with_pairs[-1] if with_pairs and number == 1 else None
        for part in parts:
            is_main = number == 1 and part is parts[-1]
            document.add(EFFECTS, Heading(part.heading) if is_main else Fold(part.heading))
            if not part.working:
                document.add(EFFECTS, _introduction(sensitivity, scale, number, hidden))
            if number > 1 and part is parts[-1]:
                document.add(EFFECTS, *map(Text, sentences.working_sentences(sensitivity, scale)))
            others = {other: sensitivities[other] for other in sensitivities if other != name}
            if is_main and (points := sentences.effect_sentences(part.sensitivity, scale, others)):
                document.add(EFFECTS, Bullets(list(map(Text, points))))
            if part.sensitivity.verdict == "ranked" and (picture := part.picture()).name not in drawn:
                document.add(EFFECTS, picture)
            document.add(EFFECTS, part.table(with_best=number > 1 or not has_answer), part.effects())
            document.add(EFFECTS, *part.interactions(with_map=part is mapped))


def _introduction(sensitivity: Sensitivity, scale: Scale, number: int, hidden: Sequence[str]) -> Text:
    parts = [f"This is the {scale.definition}."] if scale.definition else []
    if number == 1:
        parts.append("These estimates come from a surrogate, and vary one setting at a time.")
    else:
        parts += [sentences.direction_sentence(scale), sentences.verdict_sentence(sensitivity, scale, hidden)]
        parts += sentences.roughness(sensitivity)
    return Text(" ".join(parts))


def _overview(sensitivities: Mapping[str, Sensitivity], labels: Labels) -> Table:
    rows = []
    for name, sensitivity in sensitivities.items():
        scale = Scale.of(labels, name)
        leading = (
            listed([labels[setting] for setting in sentences.leading(sensitivity)]) if sensitivity.indices else MISSING
        )
        better = "higher" if scale.sign > 0 else "lower"
        rows.append([scale.say(title=True), better, _VERDICTS.get(sensitivity.verdict, leading)])
    shown = pd.DataFrame(rows, columns=["Score", "Better is", "Depends most on"])
    data = shown.assign(Score=list(sensitivities)).set_axis(["metric", "better", "depends_most_on"], axis=1)
    caption = "What matters to each score. A setting that cannot affect a score is left out of it."
    return Table("overview", caption, data, shown)


def fit_blocks(sensitivities: Mapping[str, Sensitivity], labels: Labels) -> list[Block]:
    """Return the table and the figures on how far the surrogates can be trusted."""
    if not sensitivities:
        return []
    overview = tables.overview(sensitivities)
    shown = pd.DataFrame(
        {
            "Score": labels.say(name, title=True),
            "Verdict": _VERDICTS.get(sensitivity.verdict, sensitivity.verdict),
            "Configurations": sensitivity.configurations,
            "Trials": sensitivity.rows,
            "Seed noise (%)": share_text(sensitivity.noise_share),
            "Held-out R²": MISSING if sensitivity.fit_r2 is None else f"{sensitivity.fit_r2:.2f}",
            "R² that noise allows": MISSING if sensitivity.fit_ceiling is None else f"{sensitivity.fit_ceiling:.2f}",
        }
        for name, sensitivity in sensitivities.items()
    )
    caption = "How well the surrogate of each score predicts."
    if overview["configurations"].max() > MOST_CONFIGURATIONS:
        caption += f" It is fitted to a random {MOST_CONFIGURATIONS:,} of the configurations."
    blocks: list[Block] = [Table("verdicts", caption, in_percent(overview, ["noise_share"]), shown)]
    if fitted := {name: sensitivity for name, sensitivity in sensitivities.items() if sensitivity.fit}:
        blocks += [_held_out(fitted, labels), _variance(fitted, labels)]
    return blocks


def _held_out(sensitivities: Mapping[str, Sensitivity], labels: Labels) -> Figure:
    scales = [Scale.of(labels, name) for name in sensitivities]
    parts = [
        tables.held_out(sensitivities[scale.name], scale.measure.criterion).assign(metric=scale.name)
        for scale in scales
    ]
    table = pd.concat(parts, ignore_index=True)
    caption = "Each configuration's score, against what the surrogate predicts for it without having seen it."
    data = with_unit_column(table, labels, ["measured", "predicted"], "%")
    return Figure(
        "held_out", caption, data, ".search:held_out", {"scales": scales}, table, "Predicted and held-out scores"
    )


def _variance(sensitivities: Mapping[str, Sensitivity], labels: Labels) -> Figure:
    shares = tables.variance_shares(sensitivities)
    caption = (
        "Main effects are those of single settings, and interactions those of several together. Without repeated "
        "trials, seed noise counts as unexplained."
    )
    data = in_percent(shares, list(shares.columns[1:]))
    return Figure(
        "variance",
        caption,
        data,
        ".sensitivity:shares",
        {"labels": labels},
        shares,
        "Why trials differ in their scores",
    )
