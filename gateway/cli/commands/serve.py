"""`sitegate serve` and `sitegate api`. Most of their options are the fields of `Settings`."""

from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from gateway.cli.commands.folder_options import folder_options
from gateway.cli.declare import argument, built_by, command, setting
from gateway.cli.options import CLIENT
from gateway.client.output import note
from gateway.client.remote import Client
from gateway.client.walk import FolderOptions
from gateway.errors import CommandError
from gateway.settings import Settings

# A secret is no option, because other users of the machine can read a command line.
_OF_SERVE = [name for name, field in Settings.model_fields.items() if field.repr]
_OF_API = (
    *("host", "public_url", "site_domain", "custom_host", "trusted_proxy"),
    *("open_registration", "organization_id", "preview_seconds", "on_demand_tls"),
)


def _option_for(name: str) -> Any:
    """Declares a setting's option. Its value stays as typed, so that only `Settings` checks it."""
    field = Settings.model_fields[name]
    usage = "--" + name.replace("_", "-")
    return setting(
        usage if field.annotation is bool else f"{usage} {field.title or name.upper()}",
        field.description or "",
        multiple=get_origin(field.annotation) is list,
        show_default=str(field.default) if field.default else None,
    )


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
def serve(
    folder: Path | None = argument(
        "FOLDER", "A site to publish at start.", type=Path, required=False, envvar="SITEGATE_FOLDER"
    ),
    watch: bool = setting("--watch", "Publish the folder when it changes, and reload its pages."),
    settings: Settings = built_by(_settings, **{name: _option_for(name) for name in _OF_SERVE}),
    options: FolderOptions = folder_options(setting),
) -> None:
    """Run the server. With a folder, publish that too.

    It prints the site's address once that is live, and runs until Ctrl-C. The signing secret is
    OBJECT_PROXY_SECRET, or else one that it keeps in the data folder.

    sitegate serve dist --watch
    sitegate serve --store s3://bucket --public-url https://example.com
    """
    from gateway.cli.serving import serve_folder, serve_only  # `--help` needs no server.

    if folder:
        serve_folder(settings, folder, options, watch)
    elif watch:
        raise CommandError("--watch needs a folder")
    else:
        serve_only(settings)


@command()
def api(
    port: str = setting("--port PORT", "To listen on; 0 picks any.", default="8788"),
    typed: dict[str, Any] = built_by(dict, **{name: _option_for(name) for name in _OF_API}),
    client: Client = CLIENT,
) -> None:
    """Run the publication API alone.

    It reaches storage through the server at --url, which may then run with --no-api.
    """
    from gateway.supervisor import run_api

    settings = _settings(OBJECT_PROXY_SECRET=client.secret(), port=port, **typed)
    run_api(settings, client.url, lambda own: note(f"Listening on {own}"))
