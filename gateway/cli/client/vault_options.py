"""The file of `publish --options`. It is apart because checking it takes pydantic."""

import json
from pathlib import Path

from pydantic import ValidationError

from gateway.cli.client.remote import Json
from gateway.cli.output import printable
from gateway.errors import CommandError
from gateway.json_shape import unique_members
from gateway.render.errors import explain
from gateway.render.markdown.options import VaultOptions


def read_options(path: Path) -> Json:
    """Checked here too, so that a mistake in a selection is found before any note is sent."""
    try:
        options: Json = json.loads(path.read_bytes(), object_pairs_hook=unique_members)
        VaultOptions.model_validate(options)
    except ValidationError as error:
        raise CommandError(
            printable(f"{path}: {explain(error.errors()[0], 'its content')}")
        ) from None
    except ValueError as error:
        raise CommandError(f"{path} is not usable JSON: {error}") from None
    return options
