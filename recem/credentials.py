"""Keeps the keys and passwords in a URI out of stores, reports and messages."""

import re

# A colon and digits before a slash are a port. A user's name alone is no secret, except as a web address's token.
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+/)[^\s?]*@|(?:(?<=http://)|(?<=https://))[^/@\s]+@")
_QUERY = re.compile(r"(://[^\s?]*)\?([^\s'\"]*)")
_SECRET = re.compile(r"secret|password|passwd|token|key|credential|signature|^sig$", re.IGNORECASE)


def without_credentials(text: str) -> str:
    return _QUERY.sub(_public_query, _USER_AND_PASSWORD.sub("", text))


def _public_query(match: re.Match[str]) -> str:
    kept = [pair for pair in match[2].split("&") if not _SECRET.search(pair.partition("=")[0])]
    return f"{match[1]}?{'&'.join(kept)}" if kept else match[1]
