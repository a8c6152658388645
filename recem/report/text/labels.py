"""Readable names for a report's settings and metrics."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from recem.analysis.external.findings import TableFindings
from recem.analysis.findings import Findings
from recem.analysis.metrics.measures import Measure
from recem.analysis.vocabulary import Vocabulary
from recem.config.metrics import Metric, is_on_test
from recem.errors import listed

_SPELLED_OUT = {
    "lr": "learning rate",
    "wd": "weight decay",
    "val": "validation",
    "valid": "validation",
    "acc": "accuracy",
    "err": "error",
    "n": "number of",
    "num": "number of",
    "dim": "dimension",
} | {word: word.upper() for word in ("auc", "auroc", "f1", "mse", "rmse", "mae", "nll", "bleu")}
_LONGEST_SLUG = 60


class Labels:
    """The readable names of one report's settings and metrics.

    A report is worded in reading order, so that ``say`` can put each code name beside its label's first use.
    """

    def __init__(
        self,
        words: Mapping[str, str],
        codes: Mapping[str, str],
        measure: Callable[[str], Measure],
        vocabulary: Vocabulary,
    ) -> None:
        """Take the labels by column as ``words``, and as ``codes`` the user's names for columns stored under others."""
        self.vocabulary = vocabulary
        taken = Counter(label.lower() for label in words.values())
        self._codes = codes
        self._words = {name: label if taken[label.lower()] == 1 else self.code(name) for name, label in words.items()}
        self._introduced: set[str] = set()
        self._slugs: dict[str, str] = {}
        self.measure = measure

    @staticmethod
    def of_studies(*studies: Findings) -> "Labels":
        words: dict[str, str] = {}
        codes: dict[str, str] = {}
        for findings in reversed(studies):  # the first study's labels win
            study, vocabulary = findings.study, findings.vocabulary
            for name in study.defaults:
                words[name] = vocabulary.setting(name) or in_words(study.names.get(name, name))
            for metric in map(study.metric, [*study.objectives, *findings.metric_columns]):
                words[metric.name] = vocabulary.metric(metric) or _metric_words(metric)
            codes |= study.names
        return Labels(words, codes, studies[0].measure, studies[0].vocabulary)

    @staticmethod
    def of_table(findings: TableFindings) -> "Labels":
        metrics = {name: _metric_words(findings.measure(name).declaration) for name in findings.sensitivities}
        settings = {name: in_words(name) for name in findings.table.space}
        for name, leader in findings.table.leaders.items():
            settings[leader] += f" with {in_words(name)}"
        return Labels(settings | metrics, {}, findings.measure, Vocabulary())

    def __getitem__(self, name: str) -> str:
        return self._words.get(name, name)

    def code(self, name: str) -> str:
        return self._codes.get(name, name)

    @property
    def codes(self) -> set[str]:
        return set(map(self.code, self._words))

    def title(self, name: str) -> str:
        """Return the label as it starts a sentence or a cell.

        A name that is its own label keeps its case, unless it is a plain word.
        """
        label = self[name]
        is_code = label == self.code(name) and not re.fullmatch("[a-z]{4,}", label)
        return label if is_code else label[:1].upper() + label[1:]

    def say(self, name: str, *, title: bool = False, unit: str = "") -> str:
        """Return the label, with the code name in brackets if this is its first use."""
        label = (self.title(name) if title else self[name]) + unit
        is_new = name not in self._introduced and self[name] != self.code(name)
        self._introduced.add(name)
        return f"{label} ({self.code(name)})" if is_new else label

    def say_all(self, names: Iterable[str]) -> str:
        return listed([self.say(name) for name in names])

    def reword(self, text: str) -> str:
        """Put labels for the names in one of the analysis's sentences, except where it says what to type."""
        names = sorted((name for name in self._words if re.search(r"[._/]", name)), key=len, reverse=True)
        if not names:
            return text
        pattern = rf"(?<![\w./-])({'|'.join(map(re.escape, names))})(?!\w|[./]\w| ?[<>=])"
        return re.sub(pattern, lambda match: self.say(match[0], title=not match.start()), text)

    def slug(self, name: str) -> str:
        """Return a metric's name in a form that files can bear."""
        if name not in self._slugs:
            slug = "_".join(re.findall("[a-z0-9]+", name.lower()))[:_LONGEST_SLUG] or "metric"
            while slug in self._slugs.values():
                slug += f"_{len(self._slugs) + 1}"
            self._slugs[name] = slug
        return self._slugs[name]


def in_words(name: str) -> str:
    """Spell ``val_acc`` as "validation accuracy". A name with more than letters, digits and separators is kept."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([._/]+[A-Za-z0-9]+)*", name):
        return name
    *leading, last = re.split(r"[._/]+", name)
    ending = last if last in ("n", "num") else _SPELLED_OUT.get(last, last)
    return " ".join([*(_SPELLED_OUT.get(word, word) for word in leading), ending])


def _metric_words(metric: Metric) -> str:
    split, _, bare = metric.name.partition(".")
    if not metric.label:
        return in_words(metric.name)
    if is_on_test(metric.name):  # it shares its validation twin's declaration
        return _on_split(metric.label, in_words(split) if split.startswith("test") and bare else "test")
    return _on_split(metric.label, "validation") if in_words(metric.name).startswith("validation ") else metric.label


def _on_split(label: str, split: str) -> str:
    return f"{split} {re.sub(r'(?i)^(validation|test) ', '', label)}"
