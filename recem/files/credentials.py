"""Keeps keys, tokens and passwords out of reports and messages. Those in a URI are not even stored."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

HIDDEN = "<hidden>"
_LEAST_TO_RECUR = 6
"""The length from which a secret is hidden everywhere. A shorter one occurs in ordinary words, so it is hidden only
beside its name."""
_LEAST_RANDOM = 8
_SECRET_WORDS = {
    "secret", "secrets", "password", "passwd", "passphrase", "credential", "credentials", "cookie",
    "apikey", "authorization", "accesskey", "accesstoken", "authtoken",
}  # fmt: skip
_HARMLESS_BEFORE_KEY = {
    "pad", "eos", "bos", "unk", "cls", "sep", "mask", "start", "end", "stop", "special", "class",
    "sort", "label", "target", "metric", "monitor", "image", "text", "input", "output", "feature",
    "data", "cache", "primary", "group", "join", "index", "column", "dict", "batch", "per", "rng",
}  # fmt: skip
# As in api_key=VALUE, 'Authorization': 'Bearer VALUE', --token VALUE and '--token', 'VALUE'.
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<lead>
        (?P<flag>--)?(?P<name>[\w.-]{0,60}?(?:key|token|secret|pass|pwd|auth|credential|cookie)[\w.-]{0,20})
        (?P<sign>['"]?\ ?[:=]\ ?|(?(flag)(?:',)?\ |(?!)))
        (?:b?(?P<quote>['"]))?(?:(?:Bearer|Basic|Token)\ )?
    )(?P<value>(?(quote)[^'"\n]+|[^\s'",;&(){}\[\]]+))""",
    re.IGNORECASE | re.VERBOSE,
)
_SHAPED = re.compile(
    r"(?<=Bearer )[\w.~+/=-]{8,}|\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[opsu]_\w{20,}|AKIA\w{16}|eyJ[\w.-]{30,})"
)

# A colon and digits before a slash are a port. A user's name alone is no secret, except as a web address's token.
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+/)[^\s?]*@|(?:(?<=http://)|(?<=https://))[^/@\s]+@")
_QUERY = re.compile(r"(://[^\s?]*)\?([^\s'\"]*)")
_SECRET = re.compile(r"secret|password|passwd|token|key|credential|signature|^sig$", re.IGNORECASE)


def without_credentials(text: str) -> str:
    return _QUERY.sub(_public_query, _USER_AND_PASSWORD.sub("", text))


def _public_query(match: re.Match[str]) -> str:
    kept = [pair for pair in match[2].split("&") if not _SECRET.search(pair.partition("=")[0])]
    return f"{match[1]}?{'&'.join(kept)}" if kept else match[1]


def is_secret_name(name: str) -> bool:
    """Return whether a setting or variable is named like ``api_key`` or ``HF_TOKEN``, and unlike ``pad_token``."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or words[-1] in ("path", "file", "dir", "name", "env", "type"):
        return False
    if words[-1] in ("key", "token"):
        return not _HARMLESS_BEFORE_KEY.intersection(words[-2:])
    return words[-1] in ("auth", "pass", "pwd") or bool(_SECRET_WORDS.intersection(words))


def looks_random(text: str) -> bool:
    return len(text) >= _LEAST_RANDOM and any(map(str.isdigit, text))


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """Yield the texts that stand under a secret's name, at any depth, or that a text names as secrets."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from secrets_in(inner, name if is_secret_name(name) else str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from secrets_in(inner, name)
    elif isinstance(value, str) and value and is_secret_name(name):
        yield value
    elif isinstance(value, str):
        yield from (match["value"] for match in _NAMED.finditer(value) if _names_a_secret(match))


def without_secrets(text: str, known: Iterable[str] = ()) -> str:
    """Hide the ``known`` secrets wherever they occur, and whatever else is named or shaped like one."""
    for secret in sorted({*known, *secrets_in(text)}, key=len, reverse=True):
        if len(secret) >= _LEAST_TO_RECUR:
            text = text.replace(secret, HIDDEN)
    text = _NAMED.sub(lambda match: match["lead"] + HIDDEN if _names_a_secret(match) else match[0], text)
    return _SHAPED.sub(HIDDEN, without_credentials(text))


def command_without_secrets(words: Sequence[str]) -> list[str]:
    pairs = [word.removeprefix("--set=").partition("=")[::2] for word in words]
    pairs += [(flag, after) for flag, after in pairwise(words) if flag.startswith("--") and "=" not in flag]
    known = [*secrets_in(words), *(value for name, value in pairs if value and is_secret_name(name))]
    return [without_secrets(word, known) for word in words]


def _names_a_secret(match: re.Match[str]) -> bool:
    """Return whether the match's value is a secret. That of "Missing key: weight" or ``use_token=True`` is not."""
    value = match["value"]
    if not is_secret_name(match["name"]) or value.startswith("<hidden") or value in ("True", "False", "None"):
        return False
    is_prose = match["name"].lower() in ("key", "token", "pass") and match["sign"].startswith(":")
    return looks_random(value) or not (is_prose or value.isdigit())
