"""The `forest` command."""

from forest.cli.commands import main

__all__ = ["main"]
