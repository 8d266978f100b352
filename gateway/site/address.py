"""A site's name, and the keys that follow from it."""

import re
from typing import NamedTuple

KEY8 = r"[a-z0-9]{8}"
SLUG = r"[a-z0-9][a-z0-9-]{0,62}"

_DECIDING_KEY = re.compile(rf"sites/({KEY8})/({SLUG})\.json|m/({KEY8})/({SLUG})")


class Address(NamedTuple):
    key8: str
    slug: str

    @property
    def path(self) -> str:
        return f"/p/{self.key8}/{self.slug}/"

    @property
    def head_key(self) -> str:
        return f"sites/{self.key8}/{self.slug}.json"

    @property
    def pointer_key(self) -> str:
        return f"m/{self.key8}/{self.slug}"


def artifact_prefix(key8: str, digest: str) -> str:
    return f"s/{key8}/{digest}/"


def site_decided_by(key: str) -> Address | None:
    """The site whose head or legacy pointer `key` is."""
    match = _DECIDING_KEY.fullmatch(key)
    return Address(*filter(None, match.groups())) if match else None
