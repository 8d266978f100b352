"""`sitegate serve` and `sitegate api`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import (
    FOLLOW_LINKS_HELP,
    INCLUDE_HIDDEN_HELP,
    KEEP_ASSETS_HELP,
    SLUG_HELP,
    Data,
    Url,
    given,
    setting,
)

Host = Annotated[str | None, setting("--host", "Where to listen.", "127.0.0.1")]
PublicUrl = Annotated[
    str | None, setting("--public-url", "The origin that visitors use, behind a proxy.")
]
OpenRegistration = Annotated[
    bool, setting("--open-registration", "Let anyone get a token that publishes Markdown.")
]
TrustedProxy = Annotated[
    list[str] | None,
    setting("--trusted-proxy", "Believe its X-Forwarded-For. Can be repeated.", metavar="NETWORK"),
]
SiteDomain = Annotated[
    str | None, setting("--site-domain", "Sites are also at SLUG--KEY8 under it.", "localhost")
]
CustomHost = Annotated[
    list[str] | None,
    setting("--custom-host", "A site's own name. Can be repeated.", metavar="HOST=KEY8/SLUG"),
]
OrganizationId = Annotated[
    str | None, setting("--organization-id", "What a baseline patch must name.", "default")
]
PreviewSeconds = Annotated[
    int | None, setting("--preview-seconds", "How long a preview link works.", 3600)
]

_API_PORT = 8788


def serve(
    folder: Annotated[
        Path | None, typer.Argument(help="A site to publish at start.", envvar="SITEGATE_FOLDER")
    ] = None,
    slug: Annotated[str | None, setting("--slug", SLUG_HELP)] = None,
    include_hidden: Annotated[
        list[str] | None, setting("--include-hidden", INCLUDE_HIDDEN_HELP, metavar="GLOB")
    ] = None,
    follow_links: Annotated[bool, setting("--follow-links", FOLLOW_LINKS_HELP)] = False,
    keep_assets: Annotated[
        list[str] | None, setting("--keep-assets", KEEP_ASSETS_HELP, metavar="GLOB")
    ] = None,
    host: Host = None,
    port: Annotated[int | None, setting("--port", "0 picks a free one.", 8787)] = None,
    data: Data = None,
    workers: Annotated[int | None, setting("--workers", "Serving processes.", 1)] = None,
    store: Annotated[
        str | None, setting("--store", "s3://bucket/prefix.", "in the data folder")
    ] = None,
    public_url: PublicUrl = None,
    site_domain: SiteDomain = None,
    custom_host: CustomHost = None,
    cache_mib: Annotated[
        int | None, setting("--cache-mib", "Each worker's cache budget.", 256)
    ] = None,
    no_api: Annotated[bool, setting("--no-api", "Leave out the publication API.")] = False,
    open_registration: OpenRegistration = False,
    organization_id: OrganizationId = None,
    preview_seconds: PreviewSeconds = None,
    trusted_proxy: TrustedProxy = None,
    metrics_port: Annotated[
        int | None, setting("--metrics-port", "Serve Prometheus metrics on it.")
    ] = None,
    metrics_host: Annotated[
        str | None, setting("--metrics-host", "Where metrics are served.", "127.0.0.1")
    ] = None,
    access_log: Annotated[
        str | None, setting("--access-log", "Log requests as JSON; - is stderr.", metavar="FILE")
    ] = None,
) -> None:
    """Run the gateway. With a folder, publish it too, and print its address once it is live."""
    from gateway.cli.serving import serve_folder, serve_only
    from gateway.settings import Settings
    from gateway.site_folder import FolderRules

    settings = Settings(
        **given(
            host=host,
            port=port,
            data=data,
            workers=workers,
            store=store,
            public_url=public_url,
            site_domain=site_domain,
            custom_host=custom_host,
            cache_mib=cache_mib,
            metrics_port=metrics_port,
            metrics_host=metrics_host,
            access_log=access_log,
            no_api=no_api,
            open_registration=open_registration,
            organization_id=organization_id,
            preview_seconds=preview_seconds,
            trusted_proxy=trusted_proxy,
        )
    )
    if folder is None:
        serve_only(settings)
    else:
        rules = FolderRules(include_hidden or (), follow_links, settings.data)
        serve_folder(settings, folder, slug, rules, keep_assets or ())


def api(
    url: Url = None,
    host: Host = None,
    port: Annotated[int, setting("--port", "0 picks a free one.", _API_PORT)] = _API_PORT,
    data: Data = None,
    public_url: PublicUrl = None,
    site_domain: SiteDomain = None,
    custom_host: CustomHost = None,
    open_registration: OpenRegistration = False,
    organization_id: OrganizationId = None,
    preview_seconds: PreviewSeconds = None,
    trusted_proxy: TrustedProxy = None,
) -> None:
    """Run the publication API alone, against a gateway."""
    from gateway.cli.credentials import ClientSettings
    from gateway.cli.output import note
    from gateway.server.supervisor import run_api
    from gateway.settings import Settings

    gateway = ClientSettings(**given(url=url, data=data))
    settings = Settings(
        **given(
            OBJECT_PROXY_SECRET=gateway.signing_secret(),
            host=host,
            port=port,
            public_url=public_url,
            site_domain=site_domain,
            custom_host=custom_host,
            open_registration=open_registration,
            organization_id=organization_id,
            preview_seconds=preview_seconds,
            trusted_proxy=trusted_proxy,
        )
    )
    run_api(settings, gateway.gateway_url(), lambda own: note(f"Listening on {own}"))
