"""A paragraph for a paper's methods section. It says what was run, and not what was planned."""

from collections.abc import Mapping

from recem.analysis.advice.attribution import changes_of
from recem.analysis.confirmation.gains import results_against_reference
from recem.analysis.external.findings import TableFindings
from recem.analysis.findings import Findings
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.surrogate.fit import SmoothFit
from recem.config.metrics import on_test
from recem.config.requirements import Requirement
from recem.config.space import Choice, Log, Range
from recem.config.study import DEFAULTS_LABEL
from recem.errors import counted, listed
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, exact_text
from recem.version import __version__


def of_study(findings: Findings, labels: Labels) -> str:
    study = findings.study
    objectives = listed([labels[name] for name in study.objectives])
    parts = [
        f"We studied {findings.subject}.",
        f"The study was run with recem {study.versions.get('recem', __version__)}, and judged by {objectives}.",
    ]
    if study.requirements:
        parts.append(
            f"A configuration was accepted only if {listed([_rule(rule, labels) for rule in study.requirements])}."
        )
    if findings.folds > 1:
        parts.append(
            f"The seeds took turns through {findings.folds} validation folds, which left out the test data. Intervals "
            "allow for the folds' overlapping training samples, by the correction of Nadeau and Bengio (2003)."
        )
    parts += _search(findings, labels)
    parts += _analysis(findings.sensitivities, findings.objective.name, labels)
    parts += _confirmation(findings, labels)
    parts += _choice(findings, labels)
    counts = findings.trials["status"].value_counts()
    outcomes = {"failed": "failed", "diverged": "diverged", "pruned": "ended early by pruning"}
    if others := [f"{counts[status]:,} {outcome}" for status, outcome in outcomes.items() if status in counts]:
        parts.append(f"Of all {counted(len(findings.trials), 'trial')}, {listed(others)}.")
    if findings.trials_left:
        parts.append(f"The study was unfinished, with {counted(findings.trials_left, 'trial')} to go.")
    return " ".join(parts)


def _search(findings: Findings, labels: Labels) -> list[str]:
    study = findings.study
    trials = findings.trials
    explored = trials[trials["phase"] == "explore"]
    optimized = trials[trials["phase"] == "optimize"]
    if explored.empty and optimized.empty:
        return []
    parts = _searched(findings, labels)
    steps = []
    if len(explored):
        points = counted(explored["config_id"].nunique(), "configuration")
        is_repeated = explored["config_id"].duplicated().any()
        trials_of = f"{counted(len(explored), 'trial')} of " if is_repeated else ""
        steps.append(f"{trials_of}{points} from a scrambled Sobol sequence")
    if len(optimized) and study.tune_each:
        steps.append(f"{counted(len(optimized), 'trial')} that ran the best of those and the defaults on further seeds")
    elif len(optimized):
        steps.append(f"{counted(len(optimized), 'trial')} suggested by Optuna (Akiba et al., 2019)")
    parts.append(f"The search had {listed(steps)}.")
    if findings.history.carried:
        parts.append(f"Of these, {len(findings.history.carried):,} were taken over from an earlier study.")
    if study.until_settled:
        parts.append("Exploring was set to stop once the ranking of the settings was settled.")
    return parts


def _searched(findings: Findings, labels: Labels) -> list[str]:
    """Say which ranges were searched. A compared model's leave out the settings that it does not read."""
    study = findings.study
    if not study.tune_each:
        return [f"We searched {_ranges(study.ranges, labels)}."]
    searched = {}
    for label, trials in findings.trials.groupby("label"):
        read = {name: span for name, span in study.ranges_of(str(label)).items() if trials[name].notna().any()}
        searched[label] = _ranges(read, labels) if read else "nothing"
    started = [label for label in study.compare if label in searched]
    if len(set(searched.values())) == 1:
        return [f"We searched {searched[started[0]]}, separately for each of {listed(started)}."]
    return [f"For {label} we searched {searched[label]}." for label in started]


def _ranges(space: Mapping[str, Range], labels: Labels) -> str:
    def span_text(span: Range) -> str:
        if isinstance(span, Choice):
            return ", ".join(map(exact_text, span.values))
        return f"{span.low:.4g} to {span.high:.4g}" + (", log scale" if isinstance(span, Log) else "")

    return listed([f"{labels[name]} ({span_text(span)})" for name, span in space.items()])


def _analysis(sensitivities: Mapping[str, Sensitivity], name: str, labels: Labels) -> list[str]:
    sensitivity = sensitivities.get(name)
    if sensitivity is None or sensitivity.fit is None:
        return []
    scale = Scale.of(labels, name)
    response = f"the logarithm of {scale.words}" if scale.measure.log else scale.words
    cliff = "" if isinstance(sensitivity.fit, SmoothFit) else ", joined with a model of which runs collapse,"
    fitted = counted(len(sensitivity.fit.unit), "configuration")
    parts = [
        f"A Gaussian-process surrogate{cliff} of {response} was fitted to {fitted} "
        f"(leave-one-out R² {sensitivity.fit.r2:.2f})."
    ]
    if sensitivity.verdict == "ranked":
        parts.append("Sobol indices (Sobol, 2001) and their 90% intervals were computed from its posterior draws.")
    elif sensitivity.verdict == "no_effect":
        parts.append(f"It bounded every setting's effect below {scale.margin_text}, with 95% probability.")
    else:
        parts.append("It could not rank the settings.")
    return parts


def _confirmation(findings: Findings, labels: Labels) -> list[str]:
    confirmation = findings.confirmation
    if confirmation is None:
        return ["No configuration was confirmed on fresh seeds."]
    seeds = sorted({len(confirmation.of(label)) for label in confirmation.labels})
    count = counted(seeds[0], "seed") if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} seeds"
    configurations = counted(len(confirmation.labels), "configuration")
    parts = [f"We trained {configurations} on a shared set of {count} that no search had used."]
    gaps = [gap for gap in confirmation.against_reference(findings.objective.name).values() if gap.low <= gap.high]
    if gaps:
        over = "seeds and samples" if gaps[0].over_samples else "seeds"
        holm = ", and tests were Holm-corrected" if len(gaps) > 1 or len(confirmation.verdicts) > 1 else ""
        parts.append(f"Paired differences in {labels[findings.objective.name]} had 95% intervals over {over}{holm}.")
    if on_test(findings.objective.name) in [measure.name for measure in findings.confirmed_measures]:
        parts.append("Every choice was made on validation data; test scores were only reported.")
    if (rounds := len(findings.history.rounds)) > 1:
        parts.append(f"This was round {confirmation.round.number} of {rounds} such comparisons on the same data.")
    return parts


def _rule(requirement: Requirement, labels: Labels) -> str:
    scale = Scale.of(labels, requirement.metric)
    if not requirement.relative:
        return f"{scale.words} was at {'least' if requirement.sign > 0 else 'most'} {scale.score(requirement.bound)}"
    is_allowance = requirement.sign * requirement.bound <= 0
    side = "above" if requirement.bound > 0 or (not requirement.bound and requirement.sign < 0) else "below"
    extent = "at most" if is_allowance else "at least"
    return f"{scale.words} was {extent} {scale.amount(abs(requirement.bound))} {side} that of the defaults"


def _choice(findings: Findings, labels: Labels) -> list[str]:
    """Say what a search chose, and what that gained on the test data if there is any."""
    if findings.confirmation is None or not findings.study.searches:
        return []
    if not (changes := changes_of(findings)):
        return ["The default configuration was kept."] if findings.recommended == DEFAULTS_LABEL else []
    moves = [
        f"{labels[one.setting]} from {exact_text(one.default)} to {exact_text(one.recommended)}" for one in changes
    ]
    parts = [f"The chosen configuration changed {listed(moves)}."]
    results = {result.measure.name: result for result in results_against_reference(findings, findings.recommended)}
    if result := results.get(on_test(findings.objective.name), results.get(findings.objective.name)):
        scale = Scale(result.measure, labels)
        gap = result.gap
        interval = f" (95% interval of the difference: {scale.change(gap.low)} to {scale.change(gap.high)})"
        parts.append(
            f"Its {scale.words} was {scale.score(result.after)}, against {scale.score(result.before)}"
            f"{interval if gap.low <= gap.high else ''}."
        )
    return parts


def of_table(findings: TableFindings, labels: Labels) -> str:
    table = findings.table
    parts = [
        f"We analysed {counted(len(findings.trials), 'trial')} with recem {__version__}, over "
        f"{_ranges(table.space, labels)}."
    ]
    if unfinished := int(table.unfinished.sum()):
        parts.append(f"We left out {counted(unfinished, 'unfinished trial')}.")
    parts += _analysis(findings.sensitivities, next(iter(findings.sensitivities)), labels)
    return " ".join([*parts, "No configuration was confirmed on fresh seeds."])
