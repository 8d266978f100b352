"""The commands that work on a store directly."""

from typing import Annotated

import typer

from gateway.cli.options import Data, given

commands = typer.Typer()

_PLACE = "s3://bucket/prefix, or a data folder."


@commands.command()
def check(
    store: Annotated[
        str | None, typer.Argument(help=_PLACE, envvar="SITEGATE_STORE", show_default="--data")
    ] = None,
    data: Data = None,
) -> None:
    """Verify that every head parses and every live artifact is whole."""
    from gateway.cli.maintaining import run_check
    from gateway.settings import Environment

    run_check(store or str(Environment(**given(data=data)).data))


@commands.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help=_PLACE)],
    target: Annotated[str, typer.Argument(metavar="TO", help=_PLACE)],
    prune: Annotated[
        bool,
        typer.Option(
            "--prune", help="Remove all that FROM has deleted, not only tokens and pointers."
        ),
    ] = False,
) -> None:
    """Back up or move a store, even one in use. Run it again to resume, or to catch up."""
    from gateway.cli.maintaining import run_copy

    run_copy(source, target, prune=prune)
