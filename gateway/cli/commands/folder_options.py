"""The options that `publish` and `serve` share. Other commands need not load what they import."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gateway.cli.declare import built_by
from gateway.cli.options import slug_of
from gateway.client.walk import FolderOptions


def folder_options(declare: Callable[..., Any]) -> Any:
    """Declares `FolderOptions`, each as an `option` or as a `setting`.

    Only `serve` reads them from variables too. In a server's environment those describe the
    server's folder, and not the one that `publish` is given.
    """
    one = partial(declare, heading="What the folder publishes")
    many = partial(one, multiple=True)
    return built_by(
        FolderOptions,
        slug=one("--slug SLUG", "The site's name. By default the folder's.", callback=slug_of),
        exclude=many("--exclude GLOB", "Leave out matching files and folders."),
        include_hidden=many("--include-hidden GLOB", "Publish dot files, backups or secrets."),
        follow_outside_links=one("--follow-links", "Follow links to outside or left-out files."),
        keep_assets=many("--keep-assets GLOB", "Keep these files of the live build for open tabs."),
        skip_unsupported_rules=one(
            "--skip-unsupported-rules",
            "Skip redirects and headers that cannot be applied, unless they restrict access.",
        ),
        allow_no_index=one("--allow-no-index", "Go on if it has no home page, or is source code."),
    )
