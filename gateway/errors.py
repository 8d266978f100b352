"""The errors that have a message for users. Any other is a bug, and keeps its traceback."""

from enum import Enum

from signer import Code


class Problem(Enum):
    """Why the API refuses a request: a code on the wire, with its HTTP status."""

    BAD_REQUEST = "BAD_REQUEST", 400
    BAD_SLUG = "BAD_SLUG", 400
    BAD_FILES = "BAD_FILES", 400
    BAD_SELECTION = "BAD_SELECTION", 400
    BAD_OPERATION = "BAD_OPERATION", 400
    BAD_CONTENT = "BAD_CONTENT", 400
    UPLOAD_MISSING = "UPLOAD_MISSING", 400
    UPLOAD_MISMATCH = "UPLOAD_MISMATCH", 400
    UNAUTHORIZED = "UNAUTHORIZED", 401
    FORBIDDEN = "FORBIDDEN", 403
    MARKDOWN_ONLY = "MARKDOWN_ONLY", 403
    REGISTRATION_CLOSED = "REGISTRATION_CLOSED", 403
    GRANT_EXPIRED = "GRANT_EXPIRED", 403
    SITE_OWNER_CONFLICT = "SITE_OWNER_CONFLICT", 403
    NOT_FOUND = "NOT_FOUND", 404
    METHOD_NOT_ALLOWED = "METHOD_NOT_ALLOWED", 405
    OPERATION_ID_REUSED = "OPERATION_ID_REUSED", 409
    REVISION_CONFLICT = "REVISION_CONFLICT", 409
    SITE_LIMIT = "SITE_LIMIT", 409
    PREVIEW_LIMIT = "PREVIEW_LIMIT", 409
    NO_HOME_PAGE = "NO_HOME_PAGE", 409
    OTHER_PROJECT = "OTHER_PROJECT", 409
    PREVIEW_CHANGED = "PREVIEW_CHANGED", 409
    SETTINGS_CHANGED = "SETTINGS_CHANGED", 409
    SUPERSEDED = "SUPERSEDED", 409
    WORKER_LAYOUT = "WORKER_LAYOUT", 409
    VERSION_LIVE = "VERSION_LIVE", 409
    VERSION_EXPIRED = "VERSION_EXPIRED", 410
    ALREADY_UPLOADED = "ALREADY_UPLOADED", 412
    DRAFT_CHANGED = "DRAFT_CHANGED", 412
    TOO_LARGE = "TOO_LARGE", 413
    BAD_RULES = "BAD_RULES", 422
    SITE_TOO_LARGE = "SITE_TOO_LARGE", 422
    RENDER_FAILED = "RENDER_FAILED", 422
    QUALITY_ERRORS = "QUALITY_ERRORS", 422
    OPERATION_REQUIRED = "OPERATION_REQUIRED", 428
    CONDITION_REQUIRED = "CONDITION_REQUIRED", 428
    RATE_LIMITED = "RATE_LIMITED", 429
    STORAGE_INVALID = "STORAGE_INVALID", 502
    STORAGE_UNAVAILABLE = "STORAGE_UNAVAILABLE", 502
    TOKEN_STORE_FAILED = "TOKEN_STORE_FAILED", 502
    CAPACITY_UNCERTAIN = "CAPACITY_UNCERTAIN", 502
    ARTIFACT_UPLOAD_FAILED = "ARTIFACT_UPLOAD_FAILED", 502
    OPERATION_UNCERTAIN = "OPERATION_UNCERTAIN", 502
    BUSY = "BUSY", 503
    DISK_FULL = "DISK_FULL", 507

    # The baseline patch has a contract of its own, whose codes are in lower case.
    INVALID_PATCH_REQUEST = "invalid_published_baseline_patch", 400
    SITE_IDENTITY_MISMATCH = "site_identity_mismatch", 400
    INVALID_PATCH = "invalid_patch", 400
    PERMISSION_DENIED = "permission_denied", 403
    SITE_NOT_FOUND = "site_not_found", 404
    VERSION_NOT_FOUND = "version_not_found", 404
    SITE_NOT_PUBLISHED = "site_not_published", 409
    STALE_VERSION = "stale_version", 409
    PREIMAGE_CHANGED = "preimage_changed", 409
    IDEMPOTENCY_CONFLICT = "idempotency_conflict", 409
    PATCH_IN_PROGRESS = "patch_in_progress", 409
    CONCURRENT_PUBLISH = "concurrent_publish", 409
    PUBLISH_BLOCKED = "publish_blocked", 422

    def __init__(self, code: str, status: int) -> None:
        self.code = code
        self.status = status


class SitegateError(Exception):
    """An error whose message names the cause, and holds no secret."""


class CommandError(SitegateError):
    """A command cannot do what it was asked."""


class PublishError(SitegateError):
    """An error that the API can answer with."""

    def __init__(self, problem: Problem, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.problem = problem
        self.code = code or problem.code  # a renderer has finer codes of its own


class BackendError(SitegateError):
    """The store failed. A change may or may not have applied, and no key is known to be absent."""

    problem = Problem.STORAGE_UNAVAILABLE  # what the API answers


class DiskFull(BackendError):
    """The store has no room. Unlike after its other failures, the change did not apply."""


class DamagedObject(BackendError):
    """One object is not as it was written. Trying again will not help, and others may be whole."""

    problem = Problem.STORAGE_INVALID


class InvalidRecord(DamagedObject):
    """A record does not have its format. `code` is what a visitor is told."""

    def __init__(self, key: str, reason: str, code: Code = Code.INVALID_SITE_METADATA) -> None:
        super().__init__(f"{key} is invalid: {reason}")
        self.code = code
