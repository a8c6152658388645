"""The hash of one of the user's files. It is of the statements, so that comments and layout do not count."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from recem.cache.hashing import digest
from recem.user_code.files import SourceFile

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@lru_cache(maxsize=1024)
def file_hash(file: SourceFile) -> str:
    statements = file.tree.body
    if any(map(_starts_trials, statements)):
        # A study's counts and claims may be edited, as may whatever reads its results. The file's definitions and
        # variables are hashed if a trial can reach them, so only its side effects are left to cover here.
        statements = _side_effects(list(_before_trials(statements)))
    elif file.module == "__main__":  # it runs a study that is declared elsewhere
        statements = []
    return digest([ast.unparse(statement) for statement in statements if not _is_docstring(statement)])


def side_effects_hash(file: SourceFile) -> str:
    """Return a hash of what loading a file does to other code. Its other definitions are left out."""
    if file.module == "__main__" or any(map(_starts_trials, file.tree.body)):
        return file_hash(file)
    return digest([ast.unparse(statement) for statement in _side_effects(file.tree.body)])


def _starts_trials(statement: ast.stmt) -> bool:
    return any(name.rpartition(".")[2] == "Study" or name == "recem.train" for name in _calls(statement))


def _before_trials(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if _starts_trials(statement):
            yield from _before_trials(getattr(statement, "body", []))
            return
        yield statement


def _side_effects(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements that act on something else, and those that define what these use."""
    kept: list[ast.stmt] = []
    needed: set[str] = set()
    for statement in reversed(statements):
        is_definition = isinstance(statement, _DEFINITIONS)
        defined = {getattr(statement, "name", "")} if is_definition else _names(statement, ast.Store)
        if defined & needed or (not is_definition and any(map(_acts_elsewhere, ast.walk(statement)))):
            kept.insert(0, statement)
            needed |= _names(statement, ast.Load)
    return kept


def _acts_elsewhere(node: ast.AST) -> bool:
    """Return whether a node has a side effect, as ``torch.set_default_dtype(...)`` and ``helper.RATE = 2`` do."""
    if isinstance(node, ast.Attribute):
        return isinstance(node.ctx, ast.Store)
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        return False
    return not any(name == "print" or name.endswith("Claim") or name.startswith("sys.path.") for name in _calls(node))


def _calls(node: ast.AST) -> list[str]:
    return [ast.unparse(inner.func) for inner in ast.walk(node) if isinstance(inner, ast.Call)]


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, context)}


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
