"""A study's report: the findings first, the evidence after. It is a function of the store alone."""

import shlex
from collections import Counter

import pandas as pd

from recem.analysis.findings import Findings
from recem.definition import DEFAULTS_LABEL
from recem.errors import some
from recem.records import check_margin, metric
from recem.report import claim_sections as claims
from recem.report import comparison_sections as confirmed
from recem.report import detail_sections as details
from recem.report import sensitivity_figures
from recem.report import sensitivity_sections as sensitivity
from recem.report.document import Bullets, Command, Document, Figure, Table, Text
from recem.report.style import styled
from recem.report.wording import Scale, counted, listed, value_text
from recem.space import spell
from recem.store.description import Description, Point
from recem.store.store import Store

_FINDINGS = "Findings"


def study_report(store: Store, margin: float | None = None) -> Document:
    study = store.study
    check_margin(margin)
    findings = Findings(store, margin or study.margin)
    document = Document(f"{study.name} on {study.data.name}", study.question)
    document.summary |= {"study": study.name, "objectives": study.objectives}
    results = {Scale.of(name): found for name, found in findings.sensitivities.items()}
    with styled():
        _add_findings(document, findings)
        sensitivity.add_evidence(document, results, findings.margin)
        sensitivity.add_along_curve(document, findings.along_curve)
        _add_pareto(document, findings)
        if confirmation := findings.confirmation:
            confirmed.add_confirmation(document, findings, confirmation)
        details.add_curves(document, findings)
        if confirmation:
            details.add_concepts(document, findings, confirmation)
    sensitivity.add_checks(document, findings.checks)
    if len(findings.trials):
        metrics = [scale.name for scale in (*results, *confirmed.shown_metrics(study))]
        columns = [
            "trial_id",
            "status",
            *(["label"] if study.compare else []),
            "seed",
            *metrics,
            *study.space,
            "seconds",
        ]
        document.add(
            "Trials", sensitivity.trials_table(findings.trials.drop(columns="node"), list(dict.fromkeys(columns)))
        )
    _add_provenance(document, findings)
    return document


def _add_findings(document: Document, findings: Findings) -> None:
    study, confirmation = findings.study, findings.confirmation
    state = _state_sentences(document, findings)
    state += [f"Warning: {check.text}" for check in findings.checks if check.urgent]
    document.add(_FINDINGS, *map(Text, state))
    document.headline += state
    if findings.complete.empty:
        document.summary["recommendation"] = None
        return
    points = []
    if findings.sensitivities:
        points.append(f"The objective is {findings.objective}: the {metric(findings.objective).meaning}.")
    for name, found in findings.sensitivities.items():
        sentences = sensitivity.verdict_sentences(found, Scale.of(name), findings.margin)
        if name == findings.objective:
            document.headline.append(sentences[0])
            others = {Scale.of(k): other for k, other in findings.sensitivities.items() if k != name}
            advice = sensitivity.advice_sentences(found, Scale.of(name), findings.margin, others)
            points += [sentences[0], *advice, *sentences[1:]]
        elif found.verdict != "inconclusive" or name in study.objectives:
            points.append(sentences[0])
    if unsettled := [
        n for n, f in findings.sensitivities.items() if f.verdict == "inconclusive" and n not in study.objectives
    ]:
        points.append(f"The trials cannot yet say which settings matter to {listed(unsettled)}.")
    verdicts = confirmation.verdicts(findings.margin) if confirmation else []
    if confirmation and not study.compare:
        points += confirmed.realignment_sentences(confirmation)
    if verdicts:
        tally, *decided = claims.claim_sentences(verdicts, _setting(study), findings.margin)
        document.headline.append(tally)
        points += [tally, *decided]
    if points:
        document.add(_FINDINGS, Bullets(points))
    _add_recommendation(document, findings)
    _add_next_step(document, findings)
    document.add(_FINDINGS, *map(Text, _limits(findings)))
    claims.add_claims(document, verdicts, study, _setting(study))


def _state_sentences(document: Document, findings: Findings) -> list[str]:
    trials, planned = findings.trials, findings.study.planned()
    statuses, done = Counter(trials["status"]), Counter(trials["phase"])
    left = sum(max(count - done[phase], 0) for phase, count in planned.items())
    state = "empty" if trials.empty else "failed" if findings.complete.empty else "unfinished" if left else "finished"
    document.summary |= {"state": state, "trials": {"planned": planned, "done": dict(done), "statuses": dict(statuses)}}
    errors = trials["error"][trials["status"].isin(["failed", "diverged"] if state == "failed" else ["failed"])]
    cause = f" The most common error: {errors.mode().iloc[0]}" if errors.notna().any() else ""
    if state == "empty":
        return ["This study is empty: no trial has finished yet, so there are no findings."]
    if state == "failed":
        return [f"All {counted(len(trials), 'trial')} failed or diverged, so there are no findings.{cause}"]
    sentences = [
        f"This study is unfinished: {len(trials)} of {len(trials) + left} trials are done, and its findings may change."
    ] * bool(left)
    return sentences + [f"{counted(statuses['failed'], 'trial')} failed.{cause}"] * bool(statuses["failed"])


def _add_recommendation(document: Document, findings: Findings) -> None:
    study, confirmation = findings.study, findings.confirmation
    flags: list[str] = []
    if confirmation:
        label = confirmation.recommended
        point = confirmation.round.configurations[label]
        sentences = confirmed.recommendation_sentences(confirmation, findings.objective)
        for seed, trial in confirmation.of(label).head(1).iterrows():  # the flags that repeat this very trial
            flags = ["--seed", str(seed), *["--threads", f"{trial['threads']:.0f}"] * bool(trial["backbone.finetune"])]
    else:
        label, point = DEFAULTS_LABEL, {}
        sentences = ["Recommended: the defaults, since no configuration has been confirmed against them."]
        if len(findings.searched) and not study.tune_each:
            best, scale = findings.searched.iloc[0], Scale.of(findings.objective)
            values = ", ".join(f"{name}={value_text(best[name])}" for name in study.space if pd.notna(best[name]))
            sentences.append(
                f"The best searched, unconfirmed, has a {scale.label} of {scale.level(best[scale.name])}: {values}."
            )
    command = _train_command(study, study.spelled_out(point), flags)
    document.add(
        _FINDINGS, Text(" ".join(sentences)), Text("To train the recommended configuration:"), Command(command)
    )
    document.headline += [sentences[0], f"  {command}"]
    document.summary["recommendation"] = {
        "label": label,
        "confirmed": bool(confirmation),
        "settings": study.chosen(point),
        "command": command,
    }


def _train_command(study: Description, settings: Point, more: list[str]) -> str:
    chosen = [f"{name}={spell(value)}" for name, value in sorted(settings.items()) if not name.startswith("metrics.")]
    flags = [word for assignment in chosen for word in ("--set", assignment)]
    return shlex.join([*study.train_command, *flags, *more])


def _add_next_step(document: Document, findings: Findings) -> None:
    study, found = findings.study, findings.sensitivities.get(findings.objective)
    if not (found and found.verdict == "inconclusive" and found.needed):
        return
    if found.needed <= study.counts.explore and document.summary["state"] == "unfinished":
        return
    counts = ["--explore", str(max(found.needed, 2 * study.counts.explore)), "--seeds", str(max(study.counts.seeds, 2))]
    command = shlex.join([*study.command, *counts])
    document.add(_FINDINGS, Text("To add the trials that are needed (those already run are kept):"), Command(command))
    document.headline.append(f"To settle it: {command}")
    document.summary["next_command"] = command


def _training(study: Description) -> str:
    """What happens to the backbone."""
    name = "backbone.finetune"
    kinds = {(study.defaults | values)[name] for values in [*study.compare.values()] or [{}]}
    return "frozen or fine-tuned" if name in study.space or len(kinds) > 1 else "fine-tuned" if any(kinds) else "frozen"


def _setting(study: Description) -> str:
    backbone = study.data.backbone["name"] if study.data.backbone else None
    if backbone is None or (backbone == "pixels" and _training(study) == "frozen"):
        return f"{study.data.name} with {'raw pixels' if backbone else 'given features'} and no backbone"
    return f"{study.data.name} with a {_training(study)} {'backbone' if backbone == 'pixels' else backbone}"


def _limits(findings: Findings) -> list[str]:
    study, limits = findings.study, []
    if _training(study) == "frozen" and (study.claims or findings.trials["loss.disentangle"].notna().any()):
        limits.append(
            "The features are frozen, so RECEM's losses cannot reshape them. The papers fine-tune their backbone: "
            "nothing here can refute a claim about that setting."
        )
    if findings.sensitivities and study.shares_base:
        limits.append(
            f"The explored configurations share {counted(study.counts.seeds, 'base model')}, one per seed. The indices "
            "hold for those; only the confirmation is on new ones."
        )
    return limits + [f"Warning about the data: {warning}" for warning in study.data.warnings]


def _add_pareto(document: Document, findings: Findings) -> None:
    objectives, searched = findings.study.objectives, findings.searched.reset_index()
    if len(objectives) < 2 or searched.empty:
        return
    front, scales = searched[searched["pareto"]].drop(columns="pareto"), [Scale.of(name) for name in objectives]
    document.summary["pareto"] = front.to_dict("records")
    shown = front.map(value_text).assign(**{scale.name: front[scale.name].map(scale.level) for scale in scales})
    caption = "Searched configurations that no other beats on every objective. Their scores are not confirmed."
    figure = Figure("pareto", caption, sensitivity_figures.pareto(searched, *scales[:2]), searched)
    document.add("Trade-offs", figure, Table("pareto_front", "The Pareto front.", front, shown))


def _add_provenance(document: Document, findings: Findings) -> None:
    study, trials, data = findings.study, findings.trials, findings.study.data
    cpu_hours = float((trials["seconds"] * trials["world_size"] * trials["threads"]).sum() / 3600)
    facts = {
        "Data": f"{data.name}: {data.classes} classes, {data.concepts} concepts in {data.groups} groups",
        "Splits": ", ".join(f"{name} {count:,}" for name, count in data.splits.items()),
        "Fingerprint": data.fingerprint,
        "Setting": _setting(study),
        "Fixed": ", ".join(
            f"{name}={spell(value)}" for name, value in sorted(study.fixed.items()) if name not in study.space
        ),
        "Trials": ", ".join(f"{count} {phase}" for phase, count in trials["phase"].value_counts(sort=False).items())
        or "none",
        **{name.title(): ", ".join(sorted(trials[name].dropna().unique())) for name in ("hardware", "engine")},
        "Compute": f"{trials['seconds'].sum() / 60:.1f} minutes of trials, {cpu_hours:.2f} core-hours",
        "Versions": ", ".join(f"{name} {version}" for name, version in study.versions.items()),
    }
    if damaged := sorted(file.removeprefix(findings.store.folder.name("")) for file in findings.store.damaged):
        document.add(_FINDINGS, Text(f"These files are damaged, and left out: {some(damaged)}."))
    document.summary |= {
        "damaged": damaged,
        "provenance": {"data": data.model_dump(), "versions": study.versions, "core_hours": cpu_hours},
    }
    document.add_provenance(facts)
