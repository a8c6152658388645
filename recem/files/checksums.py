"""A checksum that a file carries within itself, as one JSON entry, so that any reader of its format still opens it."""

import zlib

KEY = "checksum"
BLANK = "crc32:00000000"
BLANK_ENTRY = f'"{KEY}":"{BLANK}"'.encode()
_DIGITS = 8
_MARK = BLANK_ENTRY[: -_DIGITS - 1]


def seal(content: bytes) -> bytes:
    """Fill in the ``BLANK_ENTRY`` that the content holds."""
    start = content.index(BLANK_ENTRY) + len(_MARK)
    view = memoryview(content)
    return b"".join([view[:start], _checksum(view, start), view[start + _DIGITS :]])


def is_damaged(content: bytes) -> bool:
    """Return whether the content differs from what was sealed. One without a seal, from an earlier release, passes."""
    mark = content.find(_MARK)
    if mark < 0:
        return False
    start = mark + len(_MARK)
    return content[start : start + _DIGITS] != _checksum(memoryview(content), start)


def wrap(content: bytes) -> bytes:
    """Put a checksum before the content, for a format that has no place for the entry."""
    return seal(BLANK_ENTRY + content)


def unwrap(wrapped: bytes | None) -> bytes | None:
    """Return what ``wrap`` was given, or None if it is damaged."""
    if wrapped is None or not wrapped.startswith(_MARK) or is_damaged(wrapped):
        return None
    return wrapped[len(BLANK_ENTRY) :]


def _checksum(content: memoryview, start: int) -> bytes:
    """Return the CRC-32 of all but the digits at ``start``."""
    return b"%08x" % zlib.crc32(content[start + _DIGITS :], zlib.crc32(content[:start]))
