"""Reads a command's metrics from its output."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from recem.config.metrics import is_on_test, on_test

Values = dict[str, Any]
"""By metric, a number or a list with a score for each sample."""

MOST_UNNAMED = 100
"""The most metrics that are taken from JSON lines although the study does not name them."""
_LONGEST_LINE = 64 * 2**20
_MOST_BARS_BESIDE_A_LINE = 2
"""How many bars an epoch may draw before its line: one for training, and one for validation."""
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_END_OF_BAR = re.compile(r"\[(?:\d+:)+\d\d[<,][^\]]{0,2000}\]")  # tqdm's [00:03<00:10, 5it/s, loss=0.3]
_NUMBER = r"[-+]?(?:(?:\d*\.\d+|\d++\.?(?!,\d))(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"
"""A number. 0,53 and 1,234 are none, since their first digits would pass for the whole."""
_SPLIT = r"(?i:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)(?![\w/-]|\.\w)"
"""A word that says which data the values after it are of."""
_SPLIT_KEYS = ("split", "phase", "stage", "mode", "set", "subset")
_WRAPPER = r"""(?:['"]|[\w.]{1,20}\(\[?)?"""  # as in '0.3', tensor(0.3) and np.float64(0.3)


def redraws_of(line: bytes) -> list[str]:
    """Return the texts that a line shows one over the other, without colours."""
    text = _ESCAPES.sub("", line.decode(errors="replace"))
    return [redraw for redraw in re.split(r"[\r\x08]+", text) if redraw.strip()]


class OutputReader:
    """Turns output into reports: one for each line that is a JSON object, or that gives a named metric a number.

    Progress bars show running, rounded or stale values. So a bar counts only for a metric that no lines give.
    """

    def __init__(self, named: Collection[str], skipped: Collection[str], report: Callable[[Values], None]) -> None:
        """``skipped`` are the keys of a JSON line that are no metrics, unless they are ``named``."""
        self._named = set(named)
        self._skipped = set(skipped) - self._named
        self._report = report
        names = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
        self._pair = re.compile(rf"""(?<![\w./-])(?:({names})['"]?[ \t]*[:=][ \t]*{_WRAPPER}({_NUMBER})|({_SPLIT}))""")
        self._unnamed: set[str] = set()
        self._unfinished: dict[str, bytearray] = defaultdict(bytearray)
        self._last_bar: Values = {}
        self._held_bars: list[Values] = []
        """What bars have shown since the last line, while another line may yet come in their place."""
        self._is_from_bars: dict[str, bool] = {}
        """For each metric, where its latest report came from."""

    def feed(self, stream: str, chunk: bytes) -> None:
        line = self._unfinished[stream]
        *ends, beginning = chunk.split(b"\n")
        for end in ends:
            self._read(bytes(line + end))
            line.clear()
        line += beginning
        del line[:-_LONGEST_LINE]

    def finish(self) -> None:
        """Read what is left, once the command has ended."""
        for stream in sorted(self._unfinished):
            self.feed(stream, b"\n")
        self._release_bars(without={name for name, is_from_bars in self._is_from_bars.items() if not is_from_bars})

    def _read(self, line: bytes) -> None:
        *overwritten, shown = redraws_of(line) or [""]
        if bar_end := _END_OF_BAR.search(shown):
            overwritten.append(shown[: bar_end.end()])
            shown = shown[bar_end.end() :]
        printed = self._json_values(shown) or self._pairs(shown)
        bar = {name: value for name, value in self._pairs_of_all(overwritten).items() if name not in printed}
        if bar and str(bar) != str(self._last_bar):  # as text, since NaN equals nothing
            self._add_bar(bar)
        if printed:
            remaining = (_without(held, printed) for held in self._held_bars)
            self._held_bars = [held for held in remaining if held]
            self._is_from_bars |= dict.fromkeys(printed, False)
            self._report(printed)

    def _add_bar(self, bar: Values) -> None:
        self._last_bar = bar
        self._held_bars.append(bar)
        if len(self._held_bars) > _MOST_BARS_BESIDE_A_LINE or all(map(self._is_from_bars.get, bar)):
            self._release_bars()

    def _release_bars(self, without: Collection[str] = ()) -> None:
        bars, self._held_bars = self._held_bars, []
        for bar in filter(None, (_without(bar, without) for bar in bars)):
            self._is_from_bars |= dict.fromkeys(bar, True)
            self._report(bar)

    def _pairs_of_all(self, texts: list[str]) -> Values:
        return {name: value for text in texts for name, value in self._pairs(text).items()}

    def _pairs(self, text: str) -> Values:
        values = {}
        is_of_test = False
        for name, number, split in self._pair.findall(text):
            if split:
                is_of_test = split.lower().startswith("test")
            else:
                values[_test_name(name) if is_of_test else name] = float(number)
        return values

    def _json_values(self, text: str) -> Values:
        if not text.lstrip().startswith("{"):
            return {}
        try:
            entries = list(_flattened(json.loads(text, parse_int=float)))
        except (ValueError, RecursionError):
            return {}
        values: Values = {}
        for name, value in entries:
            if name in self._named and isinstance(value, str):
                values |= self._pairs(f"{name}={value}")
            elif name in self._named and (value is None or isinstance(value, float | list)):
                values[name] = math.nan if value is None else value
            elif isinstance(value, float) and self._has_room_for(name):
                values[name] = value
        is_of_test = any(name in _SPLIT_KEYS and str(value).lower() == "test" for name, value in entries)
        return {_test_name(name): value for name, value in values.items()} if is_of_test else values

    def _has_room_for(self, name: str) -> bool:
        is_usable = name.strip() and name.isprintable() and name not in self._skipped
        if is_usable and len(self._unnamed) < MOST_UNNAMED:
            self._unnamed.add(name)
        return name in self._unnamed


def _test_name(name: str) -> str:
    """Return the name for a value that its line says is of the test data. A name that has a split keeps that."""
    return f"test.{name}" if on_test(name) == f"test.{name}" and not is_on_test(name) else name


def _flattened(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in entries.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _without(values: Values, names: Collection[str]) -> Values:
    return {name: value for name, value in values.items() if name not in names}
