"""The `jaxbreak` command."""

from jaxbreak.cli.main import app

__all__ = ["app"]
