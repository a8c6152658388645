"""The report's terms. Each is explained below the first thing that uses it, and in the glossary."""

import re

from recem.analysis.vocabulary import Vocabulary
from recem.report.document import ANSWER, GLOSSARY, Document, Glossary

_TERMS = {
    "Seed": (r"\bseeds?\b", "one random start of training. Fresh seeds are ones that the search never used."),
    "Interval": (r"\bintervals?\b", "the range that should hold the true value, with the stated chance."),
    "Finalist": (r"\bfinalists?\b", "a promising combination of settings, trained again beside the defaults."),
    "Margin": (r"\bmargins?\b", "the smallest difference that matters."),
    "Holm's correction": (r"\bHolm\b", "a stricter test, which allows for having made several comparisons."),
    "p": (r"(?m)^p\b", "the chance of a difference this large if there were none in truth."),
    "Total index": (
        r"\btotal ind(ex|ices)\b",
        "the share of the score's variation, seed noise aside, in which a setting has a part, alone or with others.",
    ),
    "First-order index": (r"\bfirst-order\b", "the share that a setting causes alone."),
    "Interaction": (r"\binteractions?\b", "the effect of one setting depends on the value of another."),
    "Safe": (
        r"\bsafe (values?|ranges?|in)\b|\bsafe:",
        "likely to score within the margin of a setting's best value, on average over the other settings.",
    ),
    "Surrogate": (r"\bsurrogate\b", "a statistical model, fitted to the trials, that predicts a score from settings."),
    "Held-out R²": (
        r"\bheld-out R²",
        "how well the surrogate predicts results that it has not seen: 1 is perfect, and 0 no better than their mean.",
    ),
    "Collapsed": (r"\bcollapsed\b", "a trial that ended with a score far worse than the rest, with a gap between."),
    "Pareto front": (r"\bPareto\b", "the configurations that no other beats on every objective at once."),
}


def explain_terms(document: Document, *vocabularies: Vocabulary) -> None:
    """Attach each term's explanation to the first block that uses it, and add the glossary of them all.

    The answer's terms are gathered at its foot, so that they do not push it off the first screen.
    """
    unexplained = _TERMS | {term: entry for vocabulary in vocabularies for term, entry in vocabulary.terms.items()}
    for title, blocks in document.sections.items():
        for block in blocks:
            words = block.words()
            holder = blocks[-1] if title == ANSWER else block
            # An explanation may use another term.
            while used := [
                term for term, (pattern, _) in unexplained.items() if re.search(pattern, words, re.IGNORECASE)
            ]:
                explained = {term: unexplained.pop(term)[1] for term in used}
                holder.terms |= explained
                words = " ".join(explained.values())
    explained = {term: meaning for block in document.blocks() for term, meaning in block.terms.items()}
    if explained:
        document.add(GLOSSARY, Glossary(terms=dict(sorted(explained.items(), key=lambda entry: entry[0].lower()))))
