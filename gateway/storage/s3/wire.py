"""How S3 and obstore spell an object's attributes and a request's failure.

obstore's error classes say too little: a 409 passes for a 412, and a missing bucket for a missing
key. Its text says too much: a refusal's body can hold the access key and the signature.
"""

import re
from base64 import b64encode
from collections.abc import Mapping
from email.headerregistry import HeaderRegistry

from gateway.errors import BackendError
from gateway.site.content_types import OCTETS
from gateway.storage.store import Attributes

_UNTYPED = "binary/octet-stream"  # S3 and MinIO report this for an object that was given no type.
_ESCAPE = "x-meta-"
# obstore would send metadata with one of these names as that standard header.
_NEEDS_ESCAPE = re.compile(
    rf"content.?(type|encoding|language|disposition)$|cache.?control$|storage.?class$|{_ESCAPE}|$"
)


def to_s3(attributes: Attributes) -> dict[str, str]:
    fields = {
        _ESCAPE + name if _NEEDS_ESCAPE.match(name) else name: _encode(value)
        for name, value in attributes.metadata.items()
    }
    return fields | {"Content-Type": _encode(attributes.content_type)}


def from_s3(fields: Mapping[str, str]) -> Attributes:
    content_type = _decode(fields.get("Content-Type") or _UNTYPED)
    metadata = {
        name.removeprefix(_ESCAPE): _decode(value)
        for name, value in sorted(fields.items())
        if name == name.lower()  # The standard headers are capitalised.
    }
    return Attributes(OCTETS if content_type == _UNTYPED else content_type, metadata)


def _encode(value: str) -> str:
    """Returns ASCII, since obstore can read no other header. S3 and R2 use RFC 2047."""
    if value.isascii() and value.isprintable() and "=?" not in value:
        return value
    return f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="


def _decode(value: str) -> str:
    return str(HeaderRegistry()("x", value)) if value.startswith("=?") else value


# Each starts a line of the error's debug part, which no key can do.
_REPLY = re.compile(r"^ +status: (\d{3}),\n(?: +body: Some\(\n.*?<Code>(\w+)</Code>)?", re.M)
_OS_MESSAGE = re.compile(r'^ +message: "([A-Za-z ]+)",$', re.M)
_MINIO_412 = re.compile(r"^ +status: 412,\n +body: Some\(\n.*</BucketName><Resource>", re.M)
_CAUSES = {
    "Certificate": "the endpoint's certificate is not trusted",
    "dns error": "the endpoint's host name is unknown",
    "Missing SecretAccessKey": "AWS_SECRET_ACCESS_KEY is not set",
    "BareRedirect": "the bucket is in another region: set AWS_REGION",
    "InvalidMetadata": "the object has metadata that is not ASCII",
}
_HINTS = {
    "AccessDenied": "the credentials do not allow this",
    "AuthorizationHeaderMalformed": "check AWS_REGION",
    "InvalidAccessKeyId": "check AWS_ACCESS_KEY_ID",
    "NoSuchBucket": "the bucket does not exist",
    "SignatureDoesNotMatch": "check AWS_SECRET_ACCESS_KEY",
    "XMinioInvalidObjectName": "MinIO allows 255 bytes between slashes",
}
# A key that the store cannot hold is as surely absent as one that it does not.
_ABSENT = ("NoSuchKey", "KeyTooLongError", "XMinioInvalidObjectName")


class S3Failure(BackendError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NoSuchKey(S3Failure):
    """The key is surely absent."""


def failure_of(error: Exception, attempt: str) -> S3Failure:
    text = str(error)
    if reply := _REPLY.search(text):
        status, code = reply.groups()
        hint = f" ({_HINTS[code]})" if code in _HINTS else ""
        kind = NoSuchKey if code in _ABSENT else S3Failure
        return kind(f"{attempt}: {code or 'status'} {status}{hint}", int(status))
    causes = [cause for sign, cause in _CAUSES.items() if sign in text] + _OS_MESSAGE.findall(text)
    return S3Failure(f"{attempt}: {causes[0] if causes else 'the request failed'}")


def closes_connection(error: Exception) -> bool:
    """Returns whether it is MinIO's 412, after which it closes the connection without saying so."""
    return _MINIO_412.search(str(error)) is not None
