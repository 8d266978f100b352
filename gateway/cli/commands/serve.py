"""`sitegate serve` and `sitegate api`. Most of their options are the fields of `Settings`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from gateway.cli.commands.folder_options import with_folder_options
from gateway.cli.help import command
from gateway.cli.options import Decorator, argument, combined, setting, with_client
from gateway.client.folder import FolderOptions
from gateway.client.output import note
from gateway.client.remote import Client
from gateway.errors import CommandError
from gateway.settings import Settings

# A secret is no option, because other users of the machine can read a command line.
_OF_SERVE = [name for name, field in Settings.model_fields.items() if field.repr]
_OF_API = (
    *("host", "public_url", "site_domain", "custom_host", "trusted_proxy"),
    *("open_registration", "organization_id", "preview_seconds", "on_demand_tls"),
)


def _options(names: Iterable[str]) -> Decorator:
    """Declares an option for each setting. A value stays as typed, so only `Settings` checks it."""

    def declare(name: str) -> Decorator:
        field = Settings.model_fields[name]
        usage, is_flag = "--" + name.replace("_", "-"), field.annotation is bool
        return setting(
            usage if is_flag else f"{usage} {field.title or name.upper()}",
            field.description or "",
            is_flag=is_flag or None,
            multiple=get_origin(field.annotation) is list,
            show_default=str(field.default) if field.default else None,
        )

    return combined(*map(declare, names))


def _settings(**values: Any) -> Settings:
    try:
        return Settings(**{name: it for name, it in values.items() if it not in (None, (), False)})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if name.islower():
            name = f"--{name.replace('_', '-')} (SITEGATE_{name.upper()})"
        raise CommandError(f"{name}: {first['msg'].removeprefix('Value error, ')}") from None


@command()
@argument(
    "folder", "A site to publish at start.", type=Path, required=False, envvar="SITEGATE_FOLDER"
)
@setting("--watch", "Publish the folder whenever it changes, and reload its pages.", is_flag=True)
@_options(_OF_SERVE)
@with_folder_options(of_server=True)
def serve(folder: Path | None, watch: bool, folder_options: FolderOptions, **options: Any) -> None:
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


@command()
@setting("--port PORT", "To listen on; 0 picks any.", default="8788")
@_options(_OF_API)
@with_client
def api(client: Client, **options: Any) -> None:
    """Run the publication API alone.

    It reaches storage through the server at --url, which may then run with --no-api.
    """
    from gateway.supervisor import run_api

    settings = _settings(OBJECT_PROXY_SECRET=client.secret(), **options)
    run_api(settings, client.url, lambda own: note(f"Listening on {own}"))
