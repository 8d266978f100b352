"""The options that `publish` and `serve` share. Other commands need not load what they import."""

from collections.abc import Callable
from inspect import signature
from typing import Annotated, Any

import typer

from gateway.cli.options import Command, option_group, setting
from gateway.client.folder import FolderOptions
from gateway.client.walk import FolderRules


def with_folder_options(*, from_variables: bool) -> Callable[[Command], Command]:
    """Gives a command the options that say how a folder is published, as `FolderOptions`.

    Only `serve` reads them from variables too. In a server's environment those describe the
    server's folder, and not the one that `publish` is given.
    """

    def option(name: str, description: str, metavar: str | None = None) -> Any:
        more: Any = {"metavar": metavar, "rich_help_panel": "What the folder publishes"}
        if from_variables:
            return setting(name, description, **more)
        return typer.Option(name, help=description, **more)

    def build(
        slug: Annotated[
            str | None, option("--slug", "The site's name in its address. By default the folder's.")
        ] = None,
        exclude: Annotated[
            list[str] | None, option("--exclude", "Leave out matching files and folders.", "GLOB")
        ] = None,
        include_hidden: Annotated[
            list[str] | None,
            option("--include-hidden", "Publish matching dot files, backups or secrets.", "GLOB"),
        ] = None,
        follow_links: Annotated[
            bool, option("--follow-links", "Follow symbolic links that lead out of the folder.")
        ] = False,
        keep_assets: Annotated[
            list[str] | None,
            option("--keep-assets", "Keep the live build's matching files for open tabs.", "GLOB"),
        ] = None,
        skip_unsupported_rules: Annotated[
            bool,
            option(
                "--skip-unsupported-rules",
                "Skip redirects and headers that cannot be applied, unless they restrict access.",
            ),
        ] = False,
        allow_no_index: Annotated[
            bool,
            option("--allow-no-index", "Go on if it has no home page, or looks like source code."),
        ] = False,
    ) -> FolderOptions:
        rules = FolderRules(exclude or (), include_hidden or (), follow_links)
        return FolderOptions(slug, rules, keep_assets or (), skip_unsupported_rules, allow_no_index)

    return option_group("folder_options", build, signature(build).parameters.values())
