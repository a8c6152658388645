"""Where a function's lines break is no edit, and what its branches do is."""

import pytest

from recem.cache.hashing import digest
from recem.user_code.fingerprint import UserCode
from recem.user_code.objects import ObjectHashes

REFORMATTED = [
    ("return [x for x in a if x > 0 and x < b]", "return [\nx\nfor x in a\nif x > 0\nand x < b\n]"),
    ("return max(a, b)", "return max(\na,\nb,\n)"),
    ("for x in a:\n  if x: continue\n  b += x\n return b", "for x in a:\n  if x:\n   continue\n  b += x\n return b"),
    ("try: return a()\n except b: pass", "try:\n  return a()\n except b:\n  pass"),
    ("class Net:\n  width = a\n return Net", "# a comment\n\n class Net:\n  width = a\n return Net"),
]
EDITED = [
    ("return 1 if a else 2", "return 2 if a else 1"),
    ("return 1 if a else 2", "return 1 if not a else 2"),
    ("return 1 if a else 1", "return 1 if a else 1.0"),
    ("return a is None and b", "return a is not None and b"),
    ("if a is None: b()", "if a is not None: b()"),
    ("return max(a, b)", "return max(b, a)"),
    ("for x in a:\n  if x: continue\n  b()", "for x in a:\n  if x: break\n  b()"),
    ("if a:\n  a()\n  b()", "if a:\n  a()\n b()"),
    ("try:\n  a()\n  b()\n except b: pass", "a()\n try:\n  b()\n except b: pass"),
    ("while a: a()", "if a: a()"),
    ("while True: pass", "pass"),
]


def code_of(body):
    notebook = {"__name__": "__main__"}
    exec(f"def train(a, b):\n {body}", notebook)
    return UserCode({"train": notebook["train"]})


@pytest.mark.parametrize(("before", "after"), REFORMATTED)
def test_reformatting_is_no_edit(before, after):
    assert code_of(after).edited_since(code_of(before).hashes) == []


@pytest.mark.parametrize(("before", "after"), EDITED)
def test_another_path_through_the_code_is_an_edit(before, after):
    assert code_of(after).edited_since(code_of(before).hashes) == ["train"]


def test_stored_hashes_that_include_the_layout_still_count():
    code = code_of("return [x for x in a if b]")
    stored = {label: digest(parts) for label, parts in ObjectHashes(code.roots, {}, with_layout=True).code.items()}
    assert stored != code.hashes
    assert code.edited_since(stored) == []
    assert code_of("return [x for x in b if a]").edited_since(stored) == ["train"]
