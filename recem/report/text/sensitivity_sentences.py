"""The sentences that say which settings matter, and where training works. Studies and outside tables share them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from recem.analysis.failures.regions import Failures
from recem.analysis.sensitivity.effects import Effect
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.sensitivity.tables import cost_of_advice, matters
from recem.errors import counted, listed, some
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, safe_text, stretches_text

_MOST_NAMED = 3


def direction_sentence(scale: Scale) -> str:
    measure = scale.measure
    text = f"For {scale.say()}, {'higher' if measure.sign > 0 else 'lower'} is better."
    if measure.log:
        reason = "" if measure.declaration.log else ", since its values span decades"
        text += f" It is analysed by its logarithm{reason}."
    return text


def margin_sentences(scales: list[Scale]) -> list[str]:
    guessed = [f"{scale.margin_text} for {scale.say()}" for scale in scales if not scale.measure.margin_is_chosen]
    if not guessed:
        return []
    return [f"The margin is taken from the values: {listed(guessed)}. Give your own with --margin METRIC=X."]


def verdict_sentence(sensitivity: Sensitivity, scale: Scale, hidden: Sequence[str] = ()) -> str:
    """Say which settings matter to a metric. ``hidden`` are settings that vary, but were left out of the analysis."""
    if sensitivity.verdict == "no_effect":
        where = "Among the runs that work" if sensitivity.failures else "Within the ranges searched"
        return f"{where}, no setting moves {scale.say()} by as much as {scale.margin_text}."
    if sensitivity.verdict == "inconclusive":
        remedy = f" Add {listed(list(hidden))} to --params first." if hidden else _trials_needed(sensitivity)
        reason = sensitivity.reason.replace("the margin", f"the margin of {scale.margin_text}")
        return f"The trials cannot yet say which settings matter to {scale.say()}: {reason}.{remedy}"
    return f"{scale.say(title=True)} depends most on {_leading_with_shares(sensitivity, scale.labels)}."


def _trials_needed(sensitivity: Sensitivity) -> str:
    if sensitivity.seeds_needed:
        return (
            f" More seeds should settle it: about {sensitivity.seeds_needed} for each of the "
            f"{sensitivity.needed} configurations."
        )
    if sensitivity.needed:
        return f" About {sensitivity.needed} configurations in all should settle it."
    return " No sensible number of further trials is likely to settle it at this margin and over these ranges."


def leading(sensitivity: Sensitivity) -> list[str]:
    ranked = list(sensitivity.indices)
    return [name for name in ranked[:_MOST_NAMED] if matters(sensitivity.indices[name])] or ranked[:1]


def _leading_with_shares(sensitivity: Sensitivity, labels: Labels) -> str:
    names = leading(sensitivity)
    indices = [sensitivity.indices[name] for name in names]
    shares = [f"{index.total:.0%} [{100 * index.total_low:.0f}, {100 * index.total_high:.0f}]" for index in indices]
    noun = "total indices" if len(names) > 1 else "a total index"
    return f"{labels.say_all(names)}, with {noun} of {listed(shares)}"


def roughness(sensitivity: Sensitivity) -> list[str]:
    sentences = []
    if sensitivity.is_unbounded and sensitivity.verdict == "ranked":
        sentences.append("Runs blew up, and any setting may have a part in that, so the indices have no upper bounds.")
    advised = sensitivity.advised
    if advised.verdict != "ranked" or advised.trusted:
        return sentences
    if advised.fits_well:
        return [*sentences, "The ranking is rough, since it rests on a few extreme trials."]
    return [*sentences, f"The ranking is rough: the surrogate's held-out R² is only {advised.fit_r2:.2f}."]


def leave_alone(sensitivity: Sensitivity, scale: Scale, changed: Collection[str]) -> list[str]:
    """Name the settings that need no attention. One that the answer has ``changed`` is never among them."""
    advised = sensitivity.advised
    risky = [factor.name for factor in sensitivity.failures.restricted] if sensitivity.failures else []
    free = {name: effect for name, effect in advised.effects.items() if name not in risky and name not in changed}
    idle = [name for name, effect in free.items() if effect.negligible]
    if advised.verdict == "ranked":  # a setting can matter through its interactions alone
        idle = [
            name
            for name in idle
            if not (matters(advised.indices[name]) and _effect_in_margins(advised, name, scale) > 1)
        ]
    sentences = []
    if idle:
        subject = "it moves" if len(idle) == 1 else "each moves"
        sentences.append(
            f"Leave alone: {scale.labels.say_all(idle)}. On average over the other settings, {subject} the score "
            f"by less than {scale.margin_text}."
        )
    if advised.verdict != "ranked":
        return sentences
    unshown = [
        name for name, effect in free.items() if not (name in idle or effect.shown or matters(advised.indices[name]))
    ]
    if unshown:
        largest_effect = max(free[name].at_most for name in unshown)
        sentences.append(
            f"Probably fine as {'it is' if len(unshown) == 1 else 'they are'}: {scale.labels.say_all(unshown)}. "
            f"No clear effect is shown, but one of up to {scale.amount(largest_effect)} is not ruled out."
        )
    return sentences


def _effect_in_margins(sensitivity: Sensitivity, name: str, scale: Scale) -> float:
    """Return a setting's total effect as a standard deviation, in margins."""
    assert sensitivity.fit is not None
    centre = sensitivity.fit.centre
    moved = centre + sensitivity.indices[name].deviation
    return float(scale.measure.criterion.gap(moved, centre)) / scale.measure.margin  # type: ignore[arg-type]


def failure_sentences(sensitivity: Sensitivity, scale: Scale) -> list[str]:
    """Say which trials went wrong, and where training works."""
    failures = sensitivity.failures
    return [_what_went_wrong(failures, scale), _where_it_works(failures, scale.labels)] if failures else []


def working_sentences(sensitivity: Sensitivity, scale: Scale) -> list[str]:
    working = sensitivity.working
    if working and working.verdict == "ranked":
        return [
            f"Among the runs that work, {scale.say()} depends most on {_leading_with_shares(working, scale.labels)}."
        ]
    if working and working.verdict == "no_effect" and sensitivity.verdict != "no_effect":
        return [f"Among the runs that work, no setting moves {scale.say()} by as much as {scale.margin_text}."]
    if working and working.verdict == "inconclusive":
        return ["The trials cannot yet say what matters among the runs that work."]
    return []


def _what_went_wrong(failures: Failures, scale: Scale) -> str:
    parts = []
    if failures.lost:
        parts.append(f"{len(failures.lost)} ended without {scale.say()} ({_trial_names(failures.lost)})")
    if failures.collapsed:
        parts.append(f"{len(failures.collapsed)} collapsed ({_trial_names(failures.collapsed)})")
    text = f"Of the {counted(failures.trials, 'trial')} analysed, {' and '.join(parts)}."
    if len(failures.left_out) == len(failures.collapsed):
        return f"{text} The ranking describes the others."
    if failures.left_out:
        return f"{text} The ranking includes the collapsed runs, except {_trial_names(failures.left_out)}."
    return f"{text} The ranking includes the collapsed runs."


def _trial_names(labels: list) -> str:
    """Name a few trials: a table's rows by their numbers, and a study's trials by their ids."""
    labels = list(dict.fromkeys(labels))
    if isinstance(labels[0], str):
        return some(labels, _MOST_NAMED)
    return f"{'row' if len(labels) == 1 else 'rows'} {some(labels)}"


def _where_it_works(failures: Failures, labels: Labels) -> str:
    if not failures.restricted:
        return "No value of a setting is shown to make trials go wrong."
    ranges = [
        f"{labels.say(factor.name)} is {stretches_text(factor.working_range())}" for factor in failures.restricted
    ]
    return (
        f"Training works where {'; '.join(ranges)}: {failures.failed_inside or 'none'} of the "
        f"{counted(failures.trials_inside, 'trial')} there went wrong. Safe values are sought only there."
    )


def effect_sentences(sensitivity: Sensitivity, scale: Scale, others: Mapping[str, Sensitivity]) -> list[str]:
    """Say how far the leading settings move the main metric, and what their safe values cost the ``others``."""
    if sensitivity.verdict != "ranked":
        return []
    sentences = []
    effects = [sensitivity.effects[name] for name, index in sensitivity.indices.items() if matters(index)]
    for effect in [effect for effect in effects if effect.matters][:_MOST_NAMED]:
        name = scale.labels.say(effect.factor.name, title=True)
        safe = f"Safe values: {safe_text(effect)}." if effect.safe.any() else "No safe value is shown yet."
        text = f"{name} moves it by {scale.amount(effect.size)}, from its worst value to its best. {safe}"
        sentences.append(" ".join([text, *_costs(effect, others, scale.labels)]))
    return sentences


def _costs(effect: Effect, others: Mapping[str, Sensitivity], labels: Labels) -> Iterator[str]:
    for name, sensitivity in others.items():
        scale = Scale.of(labels, name)
        cost = cost_of_advice(effect, sensitivity.advised, scale.measure.criterion)
        if cost > scale.measure.margin:
            yield f"Those values leave {scale.say()} up to {scale.gap(cost)} from its own best."


def noise_sentences(sensitivity: Sensitivity, scale: Scale, cause: str = "The seed alone") -> list[str]:
    if sensitivity.noise_share is None or sensitivity.noise_deviation is None:
        return []
    deviation = sensitivity.noise_deviation
    size = f"{math.expm1(deviation):.0%}" if scale.measure.log else scale.amount(deviation)
    return [
        f"{cause} causes {sensitivity.noise_share:.0%} of the variance between trials: a standard deviation of {size}."
    ]
