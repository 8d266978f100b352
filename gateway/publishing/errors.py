"""Why a publication did not happen, in the codes of the hosted-operation contract."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

from signer import StorageError


class Problem(Enum):
    """A code on the wire, with its HTTP status."""

    BAD_REQUEST = "BAD_REQUEST", 400
    BAD_SLUG = "BAD_SLUG", 400
    BAD_FILES = "BAD_FILES", 400
    UNAUTHORIZED = "UNAUTHORIZED", 401
    SITE_OWNER_CONFLICT = "SITE_OWNER_CONFLICT", 403
    OPERATION_ID_REUSED = "OPERATION_ID_REUSED", 409
    REVISION_CONFLICT = "REVISION_CONFLICT", 409
    SITE_LIMIT = "SITE_LIMIT", 409
    SITE_TOO_LARGE = "SITE_TOO_LARGE", 422
    STORAGE_INVALID = "STORAGE_INVALID", 502
    STORAGE_UNAVAILABLE = "STORAGE_UNAVAILABLE", 502
    TOKEN_STORE_FAILED = "TOKEN_STORE_FAILED", 502
    CAPACITY_UNCERTAIN = "CAPACITY_UNCERTAIN", 502
    ARTIFACT_UPLOAD_FAILED = "ARTIFACT_UPLOAD_FAILED", 502
    OPERATION_UNCERTAIN = "OPERATION_UNCERTAIN", 502

    def __init__(self, code: str, status: int) -> None:
        self.code = code
        self.status = status


class PublishError(Exception):
    def __init__(self, problem: Problem, message: str) -> None:
        super().__init__(message)
        self.problem = problem


@contextmanager
def storage_failure_is(problem: Problem, consequence: str) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise PublishError(problem, f"{consequence} ({error})") from error
