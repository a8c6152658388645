"""What is recommended, and how sure that is."""

from dataclasses import replace

from recem.analysis.advice.attribution import changes_of
from recem.analysis.confirmation.cost import is_notably_slower
from recem.analysis.confirmation.gains import Result, results_against_reference, trial_seconds
from recem.analysis.confirmation.recommendation import Recommendation
from recem.analysis.findings import Findings
from recem.config.metrics import on_test
from recem.config.space import searched_point
from recem.config.study import DEFAULTS_LABEL
from recem.errors import counted, duration, listed
from recem.report.document import MOST_IN_A_HEADLINE, Headline
from recem.report.text.cautions import misses
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, exact_text, significant


def verdict(findings: Findings, labels: Labels) -> Headline:
    if findings.state == "empty":
        return Headline("No answer yet", "No trials", "none")
    if findings.state == "failed":
        return Headline("No answer", "No trial worked", "none")
    headline = _verdict(findings, labels)
    if findings.state == "unfinished" and findings.recommendation:
        return replace(headline, standing=f"Provisional: {headline.aside}", tone="unsure")
    return headline


def _verdict(findings: Findings, labels: Labels) -> Headline:
    recommendation = findings.recommendation
    if recommendation is None:
        return Headline("Keep the defaults for now", "Nothing is confirmed yet", "none")
    if recommendation.label == findings.reference:
        if recommendation.reason == "reference lacks score":
            return Headline("Nothing can be recommended", "No configuration works", "none")
        if recommendation.label in recommendation.breaches:
            return Headline(f"Keep {_reference_name(findings)} for now", "Requirements not met", "none")
        nearest = nearest_rival(findings, recommendation)
        result = _result(findings, nearest, findings.objective.name) if nearest else None
        if nearest and result and _may_be_better(findings, nearest, result):
            return Headline(
                f"Keep {_reference_name(findings)} for now", f"Undecided: {nearest} may be better", "unsure"
            )
        standing = "A better one misses a requirement" if _ruled_out(findings) else "Nothing better was found"
        return Headline(f"Keep {_reference_name(findings)}", standing, "unsure")
    action = _action(findings, recommendation, labels)
    if recommendation.reason == "reference lacks score":
        return Headline(action, "Needed for training to work", "unsure")
    if recommendation.reason == "reference breaks requirement":
        return Headline(action, "Needed to meet the requirements", "unsure")
    if (test := _on_test(findings, recommendation.label)) and test.is_shown_worse:
        return Headline(action, "Doubtful: worse on test data", "none")
    if recommendation.gaps[recommendation.label].shown:
        return Headline(action, "The gain is confirmed", "sure")
    return Headline(action, "Best bet: the gain is not certain", "unsure")


def _may_be_better(findings: Findings, label: str, result: Result) -> bool:
    """Return whether a rival is ahead by the margin, is reliable, and was not expected to gain nothing.

    Where the search saw no effect, the luckiest of a few finalists is often ahead by the margin.
    """
    assert findings.confirmation is not None
    expected = findings.confirmation.round.expected.get(label)
    is_plausible = expected is None or expected.gain is None or expected.gain > 0
    return is_plausible and result.in_margins > 1 and not _is_unreliable(findings, label)


def _ruled_out(findings: Findings) -> str | None:
    """Return the best rival that misses a requirement, if it is shown to gain and leads the answer by the margin."""
    recommendation = findings.recommendation
    assert recommendation is not None
    results = {label: _result(findings, label, findings.objective.name) for label in recommendation.gaps}
    gains = {label: result.in_margins for label, result in results.items() if result}
    to_beat = max(gains.get(recommendation.label, 0), 0) + 1
    shown = [label for label in gains if label in recommendation.breaches and recommendation.gaps[label].shown]
    return max((label for label in shown if gains[label] > to_beat), key=gains.__getitem__, default=None)


def _reference_name(findings: Findings) -> str:
    return "the defaults" if findings.reference == DEFAULTS_LABEL else findings.reference


def _action(findings: Findings, recommendation: Recommendation, labels: Labels) -> str:
    changes = changes_of(findings)
    if recommendation.label in findings.study.compare or not changes:
        return f"Use {recommendation.label} in place of {_reference_name(findings)}"
    if len(changes) > MOST_IN_A_HEADLINE:
        return f"Change {len(changes)} settings from {_reference_name(findings)}"
    phrases = [f"{labels[change.setting]} to {exact_text(change.recommended)}" for change in changes]
    return f"Set {listed(phrases)}"


def _result(findings: Findings, label: str, name: str) -> Result | None:
    return next((result for result in results_against_reference(findings, label) if result.measure.name == name), None)


def _on_test(findings: Findings, label: str) -> Result | None:
    return _result(findings, label, on_test(findings.objective.name))


def sureness(findings: Findings, labels: Labels) -> list[str]:
    recommendation = findings.recommendation
    scale = Scale.of(labels, findings.objective.name)
    if findings.confirmation is None or recommendation is None:
        return _unconfirmed(findings, scale)
    if problem := findings.confirmation.reference_lacks_score:
        reason = "The score is undefined" if problem == "undefined" else f"Training {problem}"
        other = "no other configuration did better"
        if recommendation.label != findings.reference:
            other = (
                f"these settings score {scale.score(findings.confirmation.of(recommendation.label)[scale.name].mean())}"
            )
        return [f"{reason} with {_reference_name(findings)} on every seed, and {other}."]
    if recommendation.label == findings.reference:
        return _reasons_to_keep(findings, recommendation, scale)
    sentences = []
    if recommendation.reason == "reference breaks requirement":
        sentences.append(f"This is the best that meets the requirements, which {_reference_name(findings)} cannot.")
    if result := _result(findings, recommendation.label, scale.name):
        sentences.append(f"On {counted(result.gap.seeds, 'fresh seed')}, this choice {_differs(result, scale)}.")
        if recommendation.reason == "better":
            sentences += _certainty(result, scale, findings.history.seedless)
    if recommendation.passed_over:
        sentences.append(
            f"It is preferred to {recommendation.passed_over}, which needs more changes or time for no clear gain."
        )
    if test := _on_test(findings, recommendation.label):
        sentences.append(
            f"On test data, which had no part in the choice, it {_differs(test, Scale(test.measure, labels))}."
        )
    return sentences + _costs(findings, recommendation, labels)


def _differs(result: Result, scale: Scale) -> str:
    gain = result.sign * result.gap.mean
    if not gain:
        return "scores the same"
    return f"scores {scale.amount(abs(gain))} {'better' if gain > 0 else 'worse'}"


def _certainty(result: Result, scale: Scale, is_seedless: bool) -> list[str]:
    gap = result.gap
    if gap.shown:
        sentences = ["That is more than chance explains."]
    elif gap.seedless or (is_seedless and gap.seeds == 1):
        sample = "this sample cannot tell it from chance" if gap.over_samples else "nothing says how sure it is"
        sentences = [f"Every seed gave the same scores, so that is one measurement, and {sample}."]
    elif gap.seeds == 1:
        sentences = ["That makes it the best bet, but one seed gives no interval. To test it, add --confirm-seeds 5."]
    elif result.excludes_zero:
        sentences = ["Since several configurations were tested, that could still be chance."]
    else:
        evidence = "seeds and samples" if gap.over_samples else "seeds"
        sentences = [f"That makes it the best bet, but these {evidence} cannot tell the gain from chance."]
    if result.in_margins < 1:
        sentences.append(f"The gain is small: less than the margin of {scale.margin_text}.")
    return sentences


def _costs(findings: Findings, recommendation: Recommendation, labels: Labels) -> list[str]:
    """Name the other metrics that get worse by more than their margins."""
    already_given = (findings.objective.name, on_test(findings.objective.name))
    results = results_against_reference(findings, recommendation.label)
    worse = [result for result in results if result.is_cost and result.measure.name not in already_given]
    costs = [
        f"{labels.say(result.measure.name)} gets worse by {Scale(result.measure, labels).amount(abs(result.gap.mean))}"
        for result in worse
    ]
    verb = "has" if any(result.gap.shown for result in worse) else "may have"
    return [f"That {verb} a cost: {listed(costs)}."] if costs else []


def time_cost(findings: Findings) -> list[str]:
    """Say how long a recommended trial takes. Short times are not given in figures, since those are mostly noise."""
    if findings.confirmation is None:
        return []
    seconds, reference_seconds = trial_seconds(findings)
    if seconds is None:
        return []
    text = f"A trial takes {duration(seconds) if seconds >= 1 else 'under a second'}"
    if reference_seconds is None or findings.recommended == findings.reference:
        return [f"{text}."]
    if is_notably_slower(seconds, reference_seconds) or is_notably_slower(reference_seconds, seconds):
        return [
            f"{text}, {significant(seconds / reference_seconds, 2)} times as long as with {_reference_name(findings)}."
        ]
    return [f"{text}, about as long as with {_reference_name(findings)}."]


def requirements(findings: Findings, labels: Labels) -> list[str]:
    """Name each requirement that the answer meets, the changes that it needs, and the gain that it rules out.

    A requirement that the answer misses gets a warning instead.
    """
    recommendation = findings.recommendation
    if findings.confirmation is None or recommendation is None:
        return [f"The study requires {listed(findings.study.require)}."] if findings.study.require else []
    missed = [breach.requirement for breach in recommendation.breaches.get(recommendation.label, [])]
    missed_before = [breach.requirement for breach in recommendation.breaches.get(findings.reference, [])]
    expected = findings.confirmation.round.expected.get(recommendation.label)
    met = [requirement for requirement in findings.study.requirements if requirement not in missed]
    sentences = []
    unserved = []
    for requirement in met:
        needed = expected.serves.get(str(requirement), []) if expected else []
        if not needed and requirement in missed_before:
            needed = findings.confirmation.changed(recommendation.label)
        if needed:
            sentences.append(f"It meets {requirement} by the change to {labels.say_all(needed)}.")
        else:
            unserved.append(str(requirement))
    if (label := _ruled_out(findings)) and (result := _result(findings, label, findings.objective.name)):
        gain = f"{_differs(result, Scale(result.measure, labels))} than {_reference_name(findings)}"
        sentences.append(f"The rival {label} {gain}, but {misses(recommendation.breaches[label], labels)}.")
    return [f"It meets {listed(unserved)}.", *sentences] if unserved else sentences


def nearest_rival(findings: Findings, recommendation: Recommendation) -> str | None:
    """Return the label of the best rival that meets the requirements, if there is one."""
    gains = {label: findings.objective.sign * gap.mean for label, gap in recommendation.gaps.items() if gap.seeds}
    return max((label for label in gains if label not in recommendation.breaches), key=gains.__getitem__, default=None)


def _is_unreliable(findings: Findings, label: str) -> bool:
    """Return whether a configuration diverged or lacked a score on any seed.

    Such a configuration is never recommended, whatever it scores on its other seeds.
    """
    confirmation = findings.confirmation
    assert confirmation is not None
    statuses = confirmation.as_measured["status"][confirmation.as_measured["label"] == label]
    return bool((statuses == "diverged").any() or confirmation.of(label)[findings.objective.name].isna().any())


def _reasons_to_keep(findings: Findings, recommendation: Recommendation, scale: Scale) -> list[str]:
    compared = [label for label, gap in recommendation.gaps.items() if gap.seeds]
    if not recommendation.gaps and findings.study.space:
        return [f"The search found no change to {_reference_name(findings)} that is worth confirming."]
    if not compared:
        return [f"No other configuration has results to set against {_reference_name(findings)}."]
    nearest = nearest_rival(findings, recommendation)
    if nearest is None or (result := _result(findings, nearest, scale.name)) is None:
        return ["No other confirmed configuration meets the requirements."]
    gap = result.gap
    among = " that meets the requirements" if recommendation.breaches.keys() & compared else ""
    text = f"The nearest rival{among}, {nearest}, {_differs(result, scale)} on {counted(gap.seeds, 'fresh seed')}"
    is_ahead = result.sign * gap.mean > 0
    if is_ahead and _is_unreliable(findings, nearest):
        return [f"{text}, but on other seeds it diverged or had no score."]
    sentences = [f"{text}, which could well be chance." if is_ahead else f"{text}."]
    assert findings.confirmation is not None
    seeds = findings.confirmation.seeds_to_decide(gap, abs(gap.mean), len(compared))
    if seeds and _may_be_better(findings, nearest, result):
        sentences.append(f"With --confirm-seeds {seeds}, a gain of that size should show.")
    elif (largest_gain := max(result.sign * gap.low, result.sign * gap.high)) > 0:
        sentences.append(f"It is unlikely to gain more than {scale.amount(largest_gain)}.")
    if (test := _on_test(findings, nearest)) and test.gap.shown and test.sign * test.gap.mean > 0:
        sentences.append("It does better on test data, but choosing it for that would spoil the test.")
    return sentences


def _unconfirmed(findings: Findings, scale: Scale) -> list[str]:
    study = findings.study
    sentences = ["Nothing has been trained again on fresh seeds, so nothing is shown to beat the defaults."]
    if len(findings.searched) and not study.tune_each:
        best = findings.searched.iloc[0]
        point = searched_point(best, study.ranges)
        values = [f"{scale.labels[name]} {exact_text(value)}" for name, value in point.items()] or ["the defaults"]
        score = scale.score(best[scale.name])
        sentences.append(f"The best configuration searched scores {score}, perhaps by luck, with {listed(values)}.")
    return sentences
