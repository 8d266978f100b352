"""`sitegate serve`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import Data, FollowLinks, IncludeHidden, SlugOption, given, setting


def serve(
    folder: Annotated[
        Path | None, typer.Argument(help="A site to publish at start.", envvar="SITEGATE_FOLDER")
    ] = None,
    slug: SlugOption = None,
    include_hidden: IncludeHidden = None,
    follow_links: FollowLinks = False,
    host: Annotated[str | None, setting("--host", "Where to listen.", "127.0.0.1")] = None,
    port: Annotated[int | None, setting("--port", "0 picks a free one.", 8787)] = None,
    data: Data = None,
    workers: Annotated[int | None, setting("--workers", "Serving processes.", 1)] = None,
    store: Annotated[
        str | None, setting("--store", "s3://bucket/prefix.", "in the data folder")
    ] = None,
    public_url: Annotated[
        str | None, setting("--public-url", "The origin that visitors use, behind a proxy.")
    ] = None,
    cache_mib: Annotated[
        int | None, setting("--cache-mib", "Each worker's cache budget.", 256)
    ] = None,
) -> None:
    """Run the gateway. With a folder, publish it too, and print its address once it is live."""
    from gateway.cli.serving import serve_folder, serve_only
    from gateway.publishing.folder import FolderRules
    from gateway.settings import Settings

    settings = Settings(
        **given(
            host=host,
            port=port,
            data=data,
            workers=workers,
            store=store,
            public_url=public_url,
            cache_mib=cache_mib,
        )
    )
    if folder is None:
        serve_only(settings)
    else:
        rules = FolderRules(include_hidden or (), follow_links, settings.data)
        serve_folder(settings, folder, slug, rules)
