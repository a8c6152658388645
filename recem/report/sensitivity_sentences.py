"""The sentences that say which settings matter, and where training works. Studies and outside tables share them."""

import math
from collections.abc import Iterator, Mapping, Sequence

from recem.analysis import sensitivity_tables as tables
from recem.analysis.effects import Effect
from recem.analysis.failures import Failures
from recem.analysis.sensitivity import Sensitivity
from recem.analysis.sensitivity_tables import matters
from recem.errors import counted, listed, some
from recem.report.wording import Scale, safe_text, stretches_text, value_text

_MOST_NAMED = 3


def direction_sentence(scale: Scale) -> str:
    measure = scale.measure
    label = f" ({measure.declaration.label})" if measure.declaration.label else ""
    text = f"For {scale.name}{label}, {'higher' if measure.sign > 0 else 'lower'} is better."
    if measure.log:
        reason = "" if measure.declaration.log else ", since its values span decades"
        text += f" It is analysed by its logarithm{reason}."
    return text


def margin_sentences(scales: list[Scale]) -> list[str]:
    guessed = [f"{scale.margin_text} for {scale.name}" for scale in scales if not scale.measure.margin_is_chosen]
    if not guessed:
        return []
    return [
        f"The smallest difference that matters is taken from the values: {listed(guessed)}. "
        "Give your own with --margin METRIC=X."
    ]


def verdict_sentences(found: Sensitivity, scale: Scale, hidden: Sequence[str] = ()) -> list[str]:
    """``hidden`` are settings that vary, but were left out of the analysis."""
    name = scale.name
    within = scale.margin_text
    if found.verdict == "no_effect" and found.failures:
        return [f"Among the runs that work, no setting moves {name} by as much as {within}."]
    if found.verdict == "no_effect":
        return [f"No setting moves {name} by as much as {within}: within these ranges, any value will do."]
    if found.verdict == "inconclusive":
        remedy = f" Add {listed(list(hidden))} to --params first." if hidden else _needs(found)
        return [f"The trials cannot yet say which settings matter to {name}: {found.reason}.{remedy}"]
    of_what = "the noise-free variance of its logarithm" if scale.measure.log else "its noise-free variance"
    sentences = [f"{name} depends most on {_leading(found)}, in shares of {of_what}."]
    risky = [factor.name for factor in found.failures.restricted] if found.failures else []
    if idle := [setting for setting, e in found.advised.effects.items() if e.negligible and setting not in risky]:
        others = "the other settings' working ranges" if found.working else "the other settings"
        sentences.append(f"On average over {others}, {name} moves by less than {within} with {listed(idle)}.")
    return sentences


def _needs(found: Sensitivity) -> str:
    if found.seeds_needed:
        return (
            f" More seeds should settle it: about {found.seeds_needed} for each of the {found.needed} configurations."
        )
    return f" About {found.needed} configurations in all should settle it." if found.needed else ""


def _leading(found: Sensitivity) -> str:
    ranked = list(found.indices.items())
    leading = [(setting, index) for setting, index in ranked[:_MOST_NAMED] if matters(index)] or ranked[:1]
    return listed(
        [f"{name} ({i.total:.0%}, interval {100 * i.total_low:.0f}–{i.total_high:.0%})" for name, i in leading]
    )


def failure_sentences(found: Sensitivity, scale: Scale) -> list[str]:
    """Which trials went wrong, where training works, and what matters there."""
    failures = found.failures
    if failures is None:
        return []
    sentences = [_what_went_wrong(failures, scale), _where_it_works(failures)]
    working = found.working
    if working and working.verdict == "ranked":
        sentences.append(f"Among the runs that work, {scale.name} depends most on {_leading(working)}.")
    elif working and working.verdict == "no_effect" and found.verdict != "no_effect":
        sentences.append(f"Among the runs that work, no setting moves {scale.name} by as much as {scale.margin_text}.")
    elif working and working.verdict == "inconclusive":
        sentences.append("The trials cannot yet say what matters among the runs that work.")
    return sentences


def _what_went_wrong(failures: Failures, scale: Scale) -> str:
    parts = []
    if failures.lost:
        parts.append(f"{len(failures.lost)} ended without {scale.name} ({_named(failures.lost)})")
    if failures.collapsed:
        parts.append(
            f"{len(failures.collapsed)} collapsed, scoring far worse than the rest ({_named(failures.collapsed)})"
        )
    text = f"Of {counted(failures.trials, 'trial')}, {' and '.join(parts)}."
    left_out = len(failures.lost) + len(failures.left_out)
    if left_out == len(failures.lost) + len(failures.collapsed):
        return f"{text} The indices describe the others."
    if failures.left_out:
        return f"{text} The indices include the collapsed runs, except {_named(failures.left_out)}."
    return f"{text} The indices include the collapsed runs."


def _named(labels: list) -> str:
    """A table's rows have numbers, and a study's trials have names."""
    labels = list(dict.fromkeys(labels))
    if isinstance(labels[0], str):
        return some(labels, _MOST_NAMED)
    return f"{'row' if len(labels) == 1 else 'rows'} {some(labels)}"


def _where_it_works(failures: Failures) -> str:
    if not failures.restricted:
        return "No value of a setting is shown to make that likely."
    ranges = [f"{factor.name} is {stretches_text(factor.working_range())}" for factor in failures.restricted]
    return (
        f"Training works where {'; '.join(ranges)}: {failures.failed_inside or 'none'} of the "
        f"{counted(failures.trials_inside, 'trial')} there went wrong. Best and safe values are sought only there."
    )


def advice_sentences(found: Sensitivity, scale: Scale, others: Mapping[Scale, Sensitivity] | None = None) -> list[str]:
    """Where to put what matters to the main metric, and what that costs the ``others``."""
    found = found.advised
    if found.verdict != "ranked":
        return []
    sentences = []
    if not found.fits_well:
        sentences.append(f"That ranking is rough: the surrogate's held-out R² is only {found.fit_r2:.2f}.")
    effects = [found.effects[name] for name, index in found.indices.items() if matters(index)]
    for effect in [effect for effect in effects if effect.matters][:_MOST_NAMED]:
        safe = f"safe: {safe_text(effect)}" if effect.safe.any() else "no value is yet shown to be safe"
        best = value_text(effect.factor.values[effect.best])
        size = scale.amount(effect.size)
        text = f"{effect.factor.name} changes it by {size} from worst to best (best: {best}; {safe})."
        sentences.append(" ".join([text, *_costs(effect, others or {})]))
    return sentences


def _costs(effect: Effect, others: Mapping[Scale, Sensitivity]) -> Iterator[str]:
    for scale, found in others.items():
        cost = tables.cost_of_advice(effect, found.advised, scale.measure.criterion)
        if cost > scale.margin:
            other = found.effects[effect.factor.name]
            best = value_text(other.factor.values[other.best])
            yield f"Those values leave {scale.name} up to {scale.gap(cost)} from its own best, at {best}."


def noise_sentences(found: Sensitivity, scale: Scale, cause: str = "The seed alone") -> list[str]:
    if found.noise_share is None or found.noise_deviation is None:
        return []
    deviation = found.noise_deviation
    size = f"{math.expm1(deviation):.0%}" if scale.measure.log else scale.amount(deviation)
    return [f"{cause} causes {found.noise_share:.0%} of the variance between trials: a standard deviation of {size}."]
