"""`python -m jaxbreak` is the `jaxbreak` command."""

from jaxbreak.cli import app

app(prog_name="jaxbreak")
