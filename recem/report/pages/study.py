"""A study's report: the answer first, the evidence after. It words what the analysis has found."""

from dataclasses import dataclass

from recem.analysis.findings import Findings
from recem.analysis.summary import summarize
from recem.config.space import spell
from recem.errors import some
from recem.report.document import ANSWER, SEARCH, TRIALS, Document, Notice, Text
from recem.report.sections import checks, course, listings
from recem.report.sections.answer import add_answer, marks_of
from recem.report.sections.claims import add_claims
from recem.report.sections.confirmation import add_confirmation
from recem.report.sections.findings import add_findings
from recem.report.sections.sensitivity import add_effects, fit_blocks
from recem.report.text import methods
from recem.report.text import sensitivity_sentences as sentences
from recem.report.text.glossary import explain_terms
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale


@dataclass(frozen=True)
class KindSections:
    """The parts that a kind of workload adds to the report of a study that has results."""

    findings: Findings
    labels: Labels

    def points(self) -> list[Text]:
        """Return items for the list of what matters."""
        return []

    def add_to(self, document: Document) -> None:
        """Add blocks to the sections so far, or new sections, which follow the learning curves."""


def study_report(findings: Findings, kind_sections: type[KindSections]) -> Document:
    labels = Labels.of_studies(findings)
    document = Document(findings.title, findings.study.question, codes=labels.codes)
    add_answer(document, findings, labels)
    if len(findings.complete):
        _add_evidence(document, findings, labels, kind_sections(findings, labels))
    else:
        checks.add_errors(document, findings.trials)
    checks.add_checks(document, findings.checks, labels)
    if len(findings.trials):
        document.add(TRIALS, listings.of_study(findings, labels))
    document.add_methods(methods.of_study(findings, labels), _provenance(findings))
    document.summary = summarize(findings) | {"files": document.files()}
    if findings.damaged:  # last, since damage shows only as files are read
        document.sections[ANSWER].insert(1, Notice(f"These files are damaged, and left out: {some(findings.damaged)}."))
    explain_terms(document, findings.vocabulary)
    return document


def _add_evidence(document: Document, findings: Findings, labels: Labels, kind_sections: KindSections) -> None:
    sensitivities = findings.sensitivities
    marks = marks_of(findings)
    add_findings(document, findings, labels, kind_sections.points)
    add_claims(document, findings, labels)
    if findings.confirmation:
        add_confirmation(document, findings, findings.confirmation, labels)
    add_effects(document, sensitivities, labels, marks, has_answer=findings.confirmation is not None)
    checks.add_failures(document, sensitivities, labels, marks)
    checks.add_errors(document, findings.trials)
    course.add_pareto(document, findings, labels)
    course.add_learning_curves(document, findings)
    kind_sections.add_to(document)
    document.add(SEARCH, *course.progress_of_study(findings, labels))
    if sensitivity := sensitivities.get(findings.objective.name):
        document.add(
            SEARCH, *map(Text, sentences.noise_sentences(sensitivity, Scale.of(labels, findings.objective.name)))
        )
    document.add(SEARCH, *fit_blocks(sensitivities, labels))


def _provenance(findings: Findings) -> dict[str, str]:
    study = findings.study
    trials = findings.trials
    fixed = [f"{name}={spell(value)}" for name, value in sorted(study.fixed.items()) if name not in study.space]
    phases = [f"{count} {phase}" for phase, count in trials["phase"].value_counts(sort=False).items()]
    facts = findings.workload_facts()
    facts["Fixed"] = ", ".join(fixed) or "nothing"
    if study.budget:
        facts["Budget"] = str(study.budget)
    facts["Trials"] = ", ".join(phases) or "none"
    for column in ("hardware", "engine", "code"):
        if column in trials and column in study.facts:
            facts[column.title()] = ", ".join(sorted(trials[column].dropna().unique()))
    facts["Compute"] = f"{trials['seconds'].sum() / 60:.1f} minutes of trials, {findings.core_hours:.2f} core-hours"
    facts["Versions"] = ", ".join(f"{name} {version}" for name, version in study.versions.items())
    return facts
