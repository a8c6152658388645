"""A study's report: the findings first, the evidence after. It words what the analysis has found."""

import pandas as pd

from recem.analysis.attribution import changes_of
from recem.analysis.commands import further_command, rerun_command
from recem.analysis.concept_findings import ConceptFindings
from recem.analysis.findings import Findings
from recem.analysis.function_findings import FunctionFindings
from recem.analysis.summary import summarize
from recem.config.space import spell
from recem.credentials import without_credentials
from recem.errors import counted, listed, some
from recem.report import claim_sections as claims
from recem.report import comparison_sections as confirmed
from recem.report import concept_sections as concepts
from recem.report import recommendation_sentences as advice
from recem.report import sensitivity_sections as sensitivity
from recem.report import sensitivity_sentences as wording
from recem.report.document import FINDINGS, Bullets, Command, Document, Figure, Table, Text
from recem.report.wording import Scale, value_text


def study_report(findings: Findings) -> Document:
    study = findings.study
    document = Document(f"{study.name} on {study.data.name}" if study.data else study.name, study.question)
    results = sensitivity.by_scale(findings)
    _add_findings(document, findings)
    sensitivity.add_evidence(document, results)
    if isinstance(findings, ConceptFindings):
        concepts.add_along_curve(document, findings)
    _add_pareto(document, findings)
    if findings.confirmation:
        confirmed.add_confirmation(document, findings, findings.confirmation)
    if isinstance(findings, ConceptFindings):
        concepts.add_curves(document, findings)
        concepts.add_concepts(document, findings)
    if isinstance(findings, FunctionFindings):
        _add_learning_curves(document, findings)
    sensitivity.add_checks(document, findings.checks)
    _add_trials(document, findings)
    _add_provenance(document, findings)
    document.summary = summarize(findings) | {"files": document.files()}
    if findings.damaged:
        document.add(FINDINGS, Text(f"These files are damaged, and left out: {some(findings.damaged)}."))
    return document


def _add_findings(document: Document, findings: Findings) -> None:
    state = _state_sentences(findings) + [f"Warning: {check.text}" for check in findings.checks if check.urgent]
    document.add(FINDINGS, *map(Text, state))
    document.headline += state
    if findings.complete.empty:
        return
    points = _sensitivity_sentences(document, findings)
    if isinstance(findings, ConceptFindings):
        points += concepts.realignment_sentences(findings)
    if findings.confirmation and findings.confirmation.verdicts:
        verdicts = claims.claim_sentences(findings, findings.confirmation.verdicts)
        document.headline.append(verdicts[0])
        points += verdicts
    if points:
        document.add(FINDINGS, Bullets(points))
    _add_recommendation(document, findings)
    if findings.counts_needed:
        command = rerun_command(findings.study, findings.counts_needed)
        text = "To add the trials that are needed (those already run are kept):"
        document.add(FINDINGS, Text(text), Command(command))
        document.headline.append(f"To settle it: {command}")
    if further := further_command(findings):
        text = "The best values lie at the edge of a range. To search further out, starting from these trials:"
        document.add(FINDINGS, Text(text), Command(further))
        document.headline.append(f"To search further out: {further}")
    document.add(
        FINDINGS,
        *map(
            Text,
            _search_sentences(findings)
            + findings.limits()
            + wording.margin_sentences(list(sensitivity.by_scale(findings))),
        ),
    )
    claims.add_claims(document, findings)


def _state_sentences(findings: Findings) -> list[str]:
    trials = findings.trials
    if findings.state == "empty":
        return ["This study is empty: no trial has finished yet, so there are no findings."]
    if findings.state == "failed":
        count = counted(len(trials), "trial")
        return [f"All {count} failed or diverged, so there are no findings.{_commonest_error(trials)}"]
    sentences = []
    if findings.trials_left:
        done = f"{len(trials)} of {len(trials) + findings.trials_left} trials are done"
        sentences.append(f"This study is unfinished: {done}, and its findings may change.")
    if len(failed := trials[trials["status"] == "failed"]):
        sentences.append(f"{counted(len(failed), 'trial')} failed.{_commonest_error(failed)}")
    return sentences


def _search_sentences(findings: Findings) -> list[str]:
    """How the trials were spent, where that bears on the findings."""
    study = findings.study
    sentences = []
    if study.goal == "tune":
        sentences.append(
            "The goal was to tune, so the trials crowd near the best values. They can say which values do well there, "
            "and which settings have large effects. They say little about the importance of a setting over its whole "
            "range, and a small index may only mean that the search moved on. For that, run --goal understand."
        )
    if study.settled:
        sentences.append(f"Exploring stopped after {study.looked_at} configurations, when the verdict was settled.")
    elif study.until_settled and findings.state == "finished":
        sentences.append(f"Exploring went on to its limit of {study.counts.explore} configurations.")
    if study.origin and study.origin.complete:
        sentences.append(study.origin.sentence())
    return sentences


def _commonest_error(trials: pd.DataFrame) -> str:
    errors = trials["error"].dropna()
    return f" The most common error: {errors.mode().iloc[0]}" if len(errors) else ""


def _sensitivity_sentences(document: Document, findings: Findings) -> list[str]:
    if not findings.sensitivities:
        return []
    objective = findings.objective
    results = sensitivity.by_scale(findings)
    points = [f"The objective is {objective.name}. {wording.direction_sentence(Scale(objective))}"]
    unsettled = []
    for scale, found in results.items():
        verdict, *more = wording.verdict_sentences(found, scale)
        if scale.name == objective.name:
            opening = [verdict, *wording.failure_sentences(found, scale)]
            document.headline += opening
            others = {other: its for other, its in results.items() if other != scale}
            points += [*opening, *wording.advice_sentences(found, scale, others), *more]
            points += wording.noise_sentences(found, scale)
        elif found.verdict != "inconclusive" or scale.name in findings.study.objectives:
            points.append(f"{wording.direction_sentence(scale)} {verdict}")
        else:
            unsettled.append(scale.name)
    if unsettled:
        points.append(f"The trials cannot yet say which settings matter to {listed(unsettled)}.")
    return points


def _add_recommendation(document: Document, findings: Findings) -> None:
    study = findings.study
    if found := findings.recommendation:
        sentences = [" ".join([advice.verdict(findings, found), *advice.warnings(findings, found)])]
        sentences += advice.details(findings, found, changes_of(findings))
    else:
        sentences = ["Recommended: the defaults, since no configuration has been confirmed against them."]
        if len(findings.searched) and not study.tune_each:
            best = findings.searched.iloc[0]
            scale = Scale(findings.objective)
            values = ", ".join(f"{name}={value_text(best[name])}" for name in study.space if pd.notna(best[name]))
            score = scale.level(best[scale.name])
            sentences.append(f"The best searched, unconfirmed, has a {scale.label} of {score}: {values}.")
    command = findings.train_command()
    document.add(FINDINGS, Text(" ".join(sentences)), Text("To train the recommended configuration:"), Command(command))
    document.headline += [sentences[0], f"  {command}"]


def _add_pareto(document: Document, findings: Findings) -> None:
    front = findings.pareto_front
    if front is None:
        return
    scales = [Scale(findings.measure(name)) for name in findings.study.objectives]
    shown = front.map(value_text)
    for scale in scales:
        shown[scale.name] = front[scale.name].map(scale.level)
    caption = "Searched configurations that no other beats on every objective. Their scores are not confirmed."
    options = {"first": scales[0], "second": scales[1]}
    figure = Figure("pareto", caption, findings.searched.reset_index(), chart="pareto", options=options)
    document.add("Trade-offs", figure, Table("pareto_front", "The Pareto front.", front, shown))


def _add_learning_curves(document: Document, findings: FunctionFindings) -> None:
    if len(curves := findings.learning_curves()):
        caption = "What the function gave to trial.report. Lines are means, and bands span the seeds."
        document.add("Learning curves", Figure("learning_curves", caption, curves, chart="learning_curves"))


def _add_trials(document: Document, findings: Findings) -> None:
    study = findings.study
    if findings.trials.empty:
        return
    label = ["label"] if study.compare else []
    metrics = [*findings.sensitivities, *findings.shown_metrics]
    columns = dict.fromkeys(["trial_id", "status", *label, "seed", *metrics, *study.space, "seconds"])
    document.add("Trials", sensitivity.trials_table(findings.trials.drop(columns="node"), list(columns)))


def _add_provenance(document: Document, findings: Findings) -> None:
    study = findings.study
    trials = findings.trials
    fixed = [f"{name}={spell(value)}" for name, value in sorted(study.fixed.items()) if name not in study.space]
    phases = [f"{count} {phase}" for phase, count in trials["phase"].value_counts(sort=False).items()]
    facts = concepts.data_facts(findings) if isinstance(findings, ConceptFindings) else {}
    facts["Fixed"] = ", ".join(map(without_credentials, fixed)) or "nothing"
    if study.budget:
        facts["Budget"] = str(study.budget)
    facts["Trials"] = ", ".join(phases) or "none"
    for column in ("hardware", "engine", "code") if study.data else ("hardware", "code"):
        if column in trials:
            facts[column.title()] = ", ".join(sorted(trials[column].dropna().unique()))
    facts["Compute"] = f"{trials['seconds'].sum() / 60:.1f} minutes of trials, {findings.core_hours:.2f} core-hours"
    facts["Versions"] = ", ".join(f"{name} {version}" for name, version in study.versions.items())
    document.add_provenance(facts)
