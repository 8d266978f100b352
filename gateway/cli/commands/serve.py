"""`sitegate serve` and `sitegate api`. Most of their options are the fields of `Settings`."""

from collections.abc import Iterable, Iterator
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from pydantic import ValidationError

from gateway.cli.commands.folder_options import with_folder_options
from gateway.cli.options import option_group, setting, with_client
from gateway.client.folder import FolderOptions
from gateway.client.output import note
from gateway.client.remote import Client, given
from gateway.errors import CommandError
from gateway.settings import Settings

# A secret is no option, because other users of the machine can read a command line.
_OF_SERVE = [name for name, field in Settings.model_fields.items() if field.repr]
_OF_API = (
    *("host", "public_url", "site_domain", "custom_host", "trusted_proxy"),
    *("open_registration", "organization_id", "preview_seconds", "on_demand_tls"),
)


def _options(names: Iterable[str]) -> Iterator[Parameter]:
    """Yields an option for each setting. Its value stays as typed, so only `Settings` checks it."""
    for name in names:
        field = Settings.model_fields[name]
        kind: Any = bool if field.annotation is bool else str
        kind = list[str] if get_origin(field.annotation) is list else kind
        flag, text = "--" + name.replace("_", "-"), field.description or ""
        option = setting(flag, text, field.default or None, metavar=field.title)
        annotation = Annotated[kind | None, option]
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _settings(**values: Any) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if name.islower():
            name = f"--{name.replace('_', '-')} (SITEGATE_{name.upper()})"
        raise CommandError(f"{name}: {first['msg'].removeprefix('Value error, ')}") from None


@option_group("options", given, _options(_OF_SERVE))
@with_folder_options(from_variables=True)
def serve(
    options: dict[str, Any],
    folder_options: FolderOptions,
    folder: Annotated[
        Path | None, typer.Argument(help="A site to publish at start.", envvar="SITEGATE_FOLDER")
    ] = None,
    watch: Annotated[
        bool, setting("--watch", "Publish the folder whenever it changes, and reload its pages.")
    ] = False,
) -> None:
    """Run the server. With a folder, publish that too.

    It prints the site's address once that is live, and runs until Ctrl-C. The signing secret is
    OBJECT_PROXY_SECRET, or else one that it keeps in the data folder.

    sitegate serve dist --watch
    sitegate serve --store s3://bucket --public-url https://example.com
    """
    from gateway.cli.serving import serve_folder, serve_only  # `--help` needs no server.

    settings = _settings(**options)
    if folder is None:
        if watch:
            raise CommandError("--watch needs a folder")
        serve_only(settings)
    else:
        serve_folder(settings, folder, folder_options, watch)


@option_group("options", given, _options(_OF_API))
@with_client
def api(
    client: Client,
    options: dict[str, Any],
    port: Annotated[int, setting("--port", "To listen on; 0 picks any.", 8788)] = 8788,
) -> None:
    """Run the publication API alone.

    It reaches storage through the server at --url, which may then run with --no-api.
    """
    from gateway.supervisor import run_api

    settings = _settings(OBJECT_PROXY_SECRET=client.secret(), port=port, **options)
    run_api(settings, client.url, lambda own: note(f"Listening on {own}"))
