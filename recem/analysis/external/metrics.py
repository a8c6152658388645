"""What the flags of ``recem analyze``, a store and a column's name declare about each metric."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from recem.analysis.external.sources.source import Source
from recem.config.metrics import Margins, Metric, lower_is_better
from recem.errors import InputError, listed, unknown
from recem.files.cells import fold

Named = bool | str | Sequence[str]
"""Some metrics by name. True, or an empty name, stands for all that nothing else decides."""


def declarations(
    source: Source,
    titles: Mapping[str, str],
    metrics: list[Metric],
    minimize: Named,
    maximize: Named,
    margins: Margins,
    logs: Collection[str],
) -> tuple[dict[str, Metric], list[str]]:
    """Return each metric with its direction, and the warnings about directions that are in doubt."""
    names = list(titles)
    margins.check_names(names)
    lower = _resolved(minimize, names)
    higher = _resolved(maximize, names)
    if both := lower & higher:
        raise InputError(f"--minimize and --maximize are both given for {both.pop() or 'every metric'}.")
    general = True if "" in lower else False if "" in higher else None
    by_name = {name: lower_is_better(Metric(titles[name])) for name in names}
    declared = {}
    unclear = []
    doubts = []
    for metric in metrics:
        name = metric.name
        direction = True if name in lower else False if name in higher else metric.minimize
        if direction is None and general is not None:
            # One flag cannot be meant for both a loss and an accuracy.
            is_opposed = by_name[name] == (not general)
            direction = by_name[name] if is_opposed and set(by_name.values()) != {not general} else general
            if is_opposed:
                doubts.append(_opposition_warning(name, direction, general))
        stored = source.minimized.get(titles[name])
        if direction is None:
            direction = by_name[name] if stored is None else stored
        if stored not in (None, direction):
            searched = "minimized" if stored else "maximized"
            doubts.append(f"The search {searched} {name}, and this report goes the other way, as it was told to.")
        if direction is None:
            unclear.append(name)
        log = True if name in logs else metric.log
        margin = margins.by_metric.get(name) or metric.margin or margins.general
        declared[name] = replace(metric, minimize=bool(direction), margin=margin, log=log)
    if unclear:
        doubts.append(
            f"Is a higher {listed(unclear)} better? Nothing says so, and this report assumes it. If not, its best and "
            f"safe values are the wrong ones: add --minimize {unclear[0]}. Otherwise add --maximize {unclear[0]}."
        )
    return declared, doubts


def _resolved(given: Named, names: list[str]) -> set[str]:
    if isinstance(given, str):
        given = [given]
    elif not isinstance(given, Sequence):
        given = [""] if given else []
    by_spelling = {fold(name): name for name in ("", *names)}
    for name in given:
        if fold(name) not in by_spelling:
            raise unknown("metric", name, names)
    return {by_spelling[fold(name)] for name in given}


def _opposition_warning(name: str, minimize: bool | None, general: bool) -> str:
    flag = "--minimize" if general else "--maximize"
    if minimize == general:
        return f"{flag} is applied to {name}, although its name suggests the opposite."
    return f"{flag} is not applied to {name}, whose name suggests the opposite. To apply it, give {flag} {name}."
