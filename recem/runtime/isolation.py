"""Libraries change the process that uses them. A call from the user's program puts back what they changed."""

import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def process_preserved() -> Iterator[None]:
    """Restore the environment, logging, warning filters, signal handlers and exception hook after the block."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        stack.callback(setattr, sys, "excepthook", sys.excepthook)
        stack.callback(restore_environment, dict(os.environ))
        stack.callback(logging.disable, logging.root.manager.disable)
        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        for logger in (logger for logger in loggers if isinstance(logger, logging.Logger)):
            stack.callback(_restore_logger, logger, logger.level, list(logger.handlers), logger.propagate)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) is not None:
                    stack.callback(signal.signal, number, handler)
        yield


def restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


def _restore_logger(logger: logging.Logger, level: int, handlers: list[logging.Handler], propagate: bool) -> None:
    if logger.level != level:  # setting it clears every logger's cache
        logger.setLevel(level)
    logger.handlers = handlers
    logger.propagate = propagate
