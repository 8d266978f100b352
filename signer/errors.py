"""The gateway and its clients share these errors. No message holds a URL or a signature."""

from enum import Enum


class Code(Enum):
    """Every `{"error": code}` that the gateway answers, with its HTTP status."""

    EXPIRED = "expired", 403
    INVALID_LIST = "invalid_list", 400
    INVALID_COPY = "invalid_copy", 400
    INVALID_COLLECT = "invalid_collect", 400
    INVALID_KEY = "invalid_key", 400
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    INVALID_MAX = "invalid_max", 400
    INVALID_CONDITION = "invalid_condition", 400
    FORBIDDEN = "forbidden", 403
    CONDITIONAL_WRITE_REQUIRED = "conditional_write_required", 428
    IMMUTABLE_WRITE_REQUIRED = "immutable_write_required", 428
    SHARED_ARTIFACT_RETAINED = "shared_artifact_retained", 409
    PREFIX_DELETE_REFUSED = "prefix_delete_refused", 409
    TOO_LARGE = "too_large", 413
    BUSY = "busy", 503
    INCOMPLETE_BODY = "incomplete_body", 400
    DIGEST_MISMATCH = "digest_mismatch", 400
    PRECONDITION_FAILED = "precondition_failed", 412
    ARTIFACT_IMMUTABLE = "artifact_immutable", 409
    ARTIFACT_COLLECTED = "artifact_collected", 409
    RANGE_NOT_SATISFIABLE = "range_not_satisfiable", 416
    NOT_FOUND = "not_found", 404
    PUT_FAILED = "put_failed", 502
    STORE_FAILED = "store_failed", 502
    INVALID_SITE_METADATA = "invalid_site_metadata", 502
    INVALID_SITE_HEAD = "invalid_site_head", 502
    DISK_FULL = "disk_full", 507

    def __init__(self, text: str, status: int) -> None:
        self.text = text
        self.status = status


class StorageError(Exception):
    """A storage request did not succeed. It never means that an object is absent."""


class Refusal(StorageError):
    """The gateway said no. Unless the status is 502, nothing was written."""

    def __init__(self, code: Code, reason: str = "") -> None:
        super().__init__(code, reason)  # Pickling and copying rebuild an error from these.
        self.code = code
        self.reason = reason  # not sent over the wire, but shown in the emulator's log

    def __str__(self) -> str:
        code, reason = self.code, self.reason
        return f"refused with {code.status} {code.text}{reason and f': {reason}'}"


class Unavailable(StorageError):
    """A read got no usable answer. It is safe to try again."""


class BadIdentity(Unavailable):
    """A read came without a strong `x-object-etag`, so nothing may be written on top of it."""


class OutcomeUnknown(StorageError):
    """A write may or may not have applied. Read the key before deciding anything."""
