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

    def option(name: str, description: str, **more: Any) -> Any:
        if from_variables:
            return setting(name, description, **more)
        return typer.Option(name, help=description, **more)

    def globs(name: str, description: str) -> Any:
        return option(name, f"{description} Can be repeated.", metavar="GLOB")

    def build(
        slug: Annotated[
            str | None, option("--slug", "The site's name in its address. By default the folder's.")
        ] = None,
        exclude: Annotated[
            list[str] | None, globs("--exclude", "Leave out the files and folders that match.")
        ] = None,
        include_hidden: Annotated[
            list[str] | None,
            globs("--include-hidden", "Publish the dot files, backups or credentials that match."),
        ] = None,
        follow_links: Annotated[
            bool, option("--follow-links", "Publish the targets of links that leave the folder.")
        ] = False,
        keep_assets: Annotated[
            list[str] | None,
            globs("--keep-assets", "Keep the live build's matching files, for tabs left open."),
        ] = None,
        skip_unsupported_rules: Annotated[
            bool,
            option(
                "--skip-unsupported-rules",
                "Go on without the rules that cannot be applied, unless one restricts access.",
            ),
        ] = False,
        allow_no_index: Annotated[
            bool,
            option("--allow-no-index", "Publish a folder that has no home page, or is a project."),
        ] = False,
    ) -> FolderOptions:
        rules = FolderRules(exclude or (), include_hidden or (), follow_links)
        return FolderOptions(slug, rules, keep_assets or (), skip_unsupported_rules, allow_no_index)

    return option_group("folder_options", build, signature(build).parameters.values())
