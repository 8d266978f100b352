"""The commands that work on a store directly."""

import typer

commands = typer.Typer()
