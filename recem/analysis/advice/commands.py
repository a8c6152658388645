"""The commands with which a report tells its reader to go on."""

import shlex
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from recem.analysis.findings import Findings
from recem.config.space import Choice, Log, Range, Uniform, spell
from recem.store.declaration import Declaration

_REPEATABLE = ("set", "vary", "when", "objective", "require")


def rerun_command(study: Declaration, counts: dict[str, int]) -> str:
    """Return the command that runs the study again with other counts, or a call if it was started from Python."""
    return _command(study, [(name.replace("_", "-"), count) for name, count in counts.items()])


def further_command(findings: Findings) -> str | None:
    """Return the command for a study with wider ranges from this one, if the objective still improves at their ends."""
    study = findings.study
    sensitivity = findings.sensitivities.get(findings.objective.name)
    if sensitivity is None or sensitivity.advised.verdict != "ranked":
        return None
    flags: list[tuple[str, object]] = []
    for name, effect in sensitivity.effects.items():
        wider = [_wider(effect.factor.span, effect.best > 0, step) for step in (1, 0.5)] if effect.edge else []
        if usable := [span for span in wider if span and study.allows(name, span)]:
            flags.append(("vary", f"{study.names.get(name, name)}={usable[0]}"))
    if not flags:
        return None
    flags += [("set", f"{name}={spell(value)}") for name, value in study.needed_to_carry_over().items()]
    out = dict(_parts(study).flags).get("--out", study.default_out)
    if study.goal == "tune":
        flags.append(("goal", "tune"))
    return _command(study, [*flags, ("from", out), ("out", f"{out.rstrip('/')}-wider")], without="--out")


class _Parts(NamedTuple):
    program: list[str]
    flags: list[tuple[str, str]]
    trailing: list[str]
    """The words from ``--`` on, which are a command that is studied."""


def _parts(study: Declaration) -> _Parts:
    words = study.command
    start = next((i for i, word in enumerate(words) if word.startswith("--")), len(words))
    end = next((i for i in range(start, len(words), 2) if words[i] == "--"), len(words))
    flags = zip(words[start:end:2], words[start + 1 : end : 2], strict=True)
    return _Parts(words[:start], list(flags), words[end:])


def _command(study: Declaration, flags: list[tuple[str, object]], without: str = "") -> str:
    program, stored, trailing = _parts(study)
    added = {_subject(name, value): (name, value) for name, value in flags}
    kept = [(flag.removeprefix("--"), value) for flag, value in stored if flag != without]
    # A new flag takes the place of the stored one that it overrides, which keeps the order of the settings.
    flags = list(dict.fromkeys([added.get(_subject(*flag), flag) for flag in kept] + flags))
    if program:
        return shlex.join([*program, *(word for name, value in flags for word in (f"--{name}", str(value))), *trailing])
    given = defaultdict(list)
    for name, value in flags:
        given["from_" if name == "from" else name.replace("-", "_")].append(value)
    keywords = {name: values if name in _REPEATABLE else values[-1] for name, values in given.items()}
    return f"study.run({', '.join(f'{name}={value!r}' for name, value in keywords.items())})"


def _subject(name: str, value: object) -> tuple[str, str]:
    """Return what a flag decides: its name, with the setting's if it has one."""
    return name, str(value).partition("=")[0] if name in ("set", "vary") else ""


def _wider(span: Range, upwards: bool, step: float) -> Range | None:
    """Return a range half as wide again, times ``step``, or None if it cannot grow.

    A range never crosses 0, nor a share's 1.
    """
    if isinstance(span, Choice):
        values = sorted(span.values)
        end, inner = (values[-1], values[-2]) if upwards else values[:2]
        is_geometric = len(values) > 2 and values[0] > 0 and values[2] - values[1] != values[1] - values[0]
        new = end * end / inner if is_geometric else 2 * end - inner
        new = round(new) if all(isinstance(value, int) for value in values) else float(f"{new:.3g}")
        return Choice(*sorted([*values, new])) if new not in values and (new > 0 or values[0] < 0) else None
    end = _moved_end(span, upwards, step)
    end = round(end) if span.whole else float(f"{end:.3g}")
    if upwards:
        return replace(span, high=end) if end > span.high else None
    return replace(span, low=end) if end < span.low and (end > 0 or not isinstance(span, Log)) else None


def _moved_end(span: Uniform, upwards: bool, step: float) -> float:
    if isinstance(span, Log):
        ratio = min((span.high / span.low) ** 0.5, 10) ** step
        return span.high * ratio if upwards else span.low / ratio
    reach = step * (span.high - span.low) / 2
    if upwards:
        is_share = not span.whole and span.low >= 0 and span.high <= 1
        return min(span.high + reach, (span.high + 1) / 2) if is_share else span.high + reach
    return span.low - reach if span.low < 0 else max(span.low - reach, min(span.low, 1) if span.whole else 0)
