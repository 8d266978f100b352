"""The bucket's name and the `AWS_*` variables, checked before obstore can panic over them.

No message repeats a value, since a misplaced one may be a secret.
"""

import re
from collections.abc import Mapping

from gateway.storage.errors import StoreError
from signer.keys import is_key

_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/(.+?)?/?)?")
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(?::(\d+))?(/[\w./-]*)?", re.ASCII)
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT")
_WORDS = ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")
# Each is a source of credentials: a variable, and any other without which obstore ignores it.
# With no complete source, obstore would ask the cloud's metadata address unbidden.
_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": (),
    "AWS_WEB_IDENTITY_TOKEN_FILE": ("AWS_ROLE_ARN",),
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": (),
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",),
    "AWS_METADATA_ENDPOINT": (),
}


def parse_url(url: str) -> tuple[str, str | None]:
    """The bucket, and the prefix if there is one."""
    match = _URL.fullmatch(url)
    if not match or (match[2] and not is_key(f"dev/{match[2]}")):
        raise StoreError("a store's URL is s3://bucket or s3://bucket/prefix")
    return match[1], match[2]


def allows_http(variables: Mapping[str, str]) -> bool:
    return variables.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1", "yes", "on")


def check_environment(variables: Mapping[str, str]) -> None:
    _check_credentials(variables)
    for name, value in variables.items():
        if name in _WORDS and not re.fullmatch("[!-~]+", value):
            raise StoreError(f"{name} must be one word of ASCII")
        if name in _ENDPOINTS and not _is_endpoint(value):
            raise StoreError(f"{name} must be a URL, such as https://storage.example.com")
        if name in _ENDPOINTS and value.startswith("http:") and not allows_http(variables):
            raise StoreError(f"{name} is not encrypted: use https, or set AWS_ALLOW_HTTP=true")


def _check_credentials(variables: Mapping[str, str]) -> None:
    advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    for name in filter(variables.get, _CREDENTIALS):
        missing = [other for other in _CREDENTIALS[name] if not variables.get(other)]
        if not missing:
            return
        advice = f"{name} works only with {missing[0]}"
    raise StoreError(f"S3 needs credentials: {advice}")


def _is_endpoint(url: str) -> bool:
    match = _ENDPOINT.fullmatch(url)
    return match is not None and int(match[2] or 0) <= 65_535
