"""Which errors are for the user to put right. Any other is a bug, and keeps its traceback."""

from pydantic import ValidationError

from gateway.data_folder import DataFolderError
from gateway.errors import BackendError, PublishError
from signer import StorageError


class CommandError(Exception):
    pass


_SELF_EXPLAINING = (CommandError, PublishError, BackendError, StorageError, DataFolderError)


def explain(error: Exception) -> str | None:
    if isinstance(error, _SELF_EXPLAINING):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, ValidationError) and error.title.endswith("Settings"):
        first = error.errors()[0]
        name = str(first["loc"][0])
        if name.islower():
            name = f"--{name.replace('_', '-')} (SITEGATE_{name.upper()})"
        return f"{name}: {first['msg'].removeprefix('Value error, ')}"
    return None
