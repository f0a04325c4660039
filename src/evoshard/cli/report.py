"""The `show` and `report` commands."""

import typer

commands = typer.Typer()
