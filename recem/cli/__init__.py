"""The command line. Each command imports what it needs, so that ``recem --help`` answers at once."""

from recem.cli.app import main

__all__ = ["main"]
