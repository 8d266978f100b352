"""The options that `publish` and `serve` share. Other commands need not load what they import."""

from functools import partial, wraps
from typing import Any

from gateway.cli.options import Decorator, Handler, option, setting, slug_of
from gateway.client.folder import FolderOptions
from gateway.client.walk import FolderRules


def with_folder_options(*, of_server: bool) -> Decorator:
    """Gives a command the options that say how a folder is published, as `folder_options`.

    Only `serve` reads them from variables too. In a server's environment those describe the
    server's folder, and not the one that `publish` is given.
    """
    declare = partial(setting if of_server else option, heading="What the folder publishes")
    globs, flag = partial(declare, multiple=True), partial(declare, is_flag=True)

    def decorate(handler: Handler) -> Handler:
        @declare(
            "--slug SLUG",
            "The site's name in its address. By default the folder's.",
            callback=None if of_server else slug_of,
        )
        @globs("--exclude GLOB", "Leave out matching files and folders.")
        @globs("--include-hidden GLOB", "Publish matching dot files, backups or secrets.")
        @flag("--follow-links", "Follow symbolic links that lead out of the folder.")
        @globs("--keep-assets GLOB", "Keep the live build's matching files for open tabs.")
        @flag(
            "--skip-unsupported-rules",
            "Skip redirects and headers that cannot be applied, unless they restrict access.",
        )
        @flag("--allow-no-index", "Go on if it has no home page, or looks like source code.")
        @wraps(handler)
        def run(**values: Any) -> None:
            rules = FolderRules(*map(values.pop, ("exclude", "include_hidden", "follow_links")))
            own = {name: values.pop(name) for name in FolderOptions._fields if name != "rules"}
            handler(folder_options=FolderOptions(rules=rules, **own), **values)

        return run

    return decorate
