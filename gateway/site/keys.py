"""A site's address, and the template of every storage key.

`owner` is the SHA-256 of a namespace's first token, and `key8` its first eight digits. What a
signature may do under each prefix is decided in `signer.keys`.
"""

import re
from typing import NamedTuple

from gateway.errors import Problem, PublishError

KEY8 = r"[a-z0-9]{8}"
SLUG = r"[a-z0-9][a-z0-9-]{0,62}"
# A preview's name starts with a letter, so that it is never taken for a version's number.
PREVIEW_NAME = "[A-Za-z][A-Za-z0-9._-]{0,99}"

_FIELD = re.compile(r"\{(\w+)\}")
_FIELD_PATTERNS = {"key8": KEY8, "slug": SLUG, "path": ".+", "scope": "[^/]+/[^/]+"}


class Template:
    def __init__(self, text: str) -> None:
        self._parts = _FIELD.split(text)[::2]
        self._format = "{}".join(self._parts).format
        self._pattern = re.compile(
            _FIELD.sub(
                lambda field: f"({_FIELD_PATTERNS.get(field[1], '[^/]+')})",
                text.replace(".", r"\."),
            )
        )

    def __call__(self, *values: object) -> str:
        return self._format(*values)

    def prefix(self, *values: object) -> str:
        """Returns what all keys start with whose first fields have these values."""
        return "{}".join(self._parts[: len(values) + 1]).format(*values)

    def parse(self, key: str) -> tuple[str, ...] | None:
        match = self._pattern.fullmatch(key)
        return match.groups() if match else None


# These are shared with the Worker and its API server.
HEAD = Template("sites/{key8}/{slug}.json")
POINTER = Template("m/{key8}/{slug}")
ARTIFACT_FILE = Template("s/{key8}/{digest}/{path}")
JOURNAL = Template("ops/{owner}/{slug}/{operation}/{record}.json")
CAPACITY = Template("cap/{owner}")
NAMESPACE = Template("ns/{key8}")
TOKEN = Template("tok/{token}")
UPLOAD = Template("up/{key8}/{name}")
COUNTER = Template("q/{scope}/{day}/{name}")

# These are Sitegate's own.
TRUST = Template("trust/{token}")
REVOKED = Template("revoked/{token}")
DELEGATE = Template("delegate/{token}")
MEMBER = Template("members/{owner}/{token}")
VERSION = Template("version/{owner}/{slug}/{operation}/{name}.json")
CONTENT = Template("content/{key8}/{digest}")
PACK = Template("pack/{key8}/{slug}/{name}")
INDEX = Template("index/{key8}/{slug}/{id}.json")
PLAN = Template("plan/{key8}/{slug}/{kind}-{digest}.json")
LEDGER = Template("ledger/{key8}/{slug}.json")
MARK = Template("mark/{key8}/{digest}.json")
LAYOUT = "layout/store.json"
DOMAINS = "domains/table.json"
HISTORY = Template("history/{owner}/{slug}/{revision}.json")
EVENT = Template("event/{key8}/{slug}/{countdown}-{before}.json")
DRAFT = Template("draft/{owner}/{slug}.json")
TRAFFIC = Template("traffic/{date}/{name}")
# A worker's record has a name in hex, so a listing that misses it once it is condensed has this.
CONDENSED_TRAFFIC = Template("traffic/{date}/total")
PROBE = Template("q/probe-{name}")
READINESS = "dev/ready"  # only ever read, to see whether the store answers

# Nothing writes these any more. Format 2 stored the first two, and they are still read.
NARROW_DELEGATE = Template("members/narrow/{token}")
PROVENANCE = Template("history/{owner}/{slug}/provenance/{operation}-{digest}.json")
FORMAT_1_UPLOADS = (Template("manifest/{key8}/{path}"), Template("vault/{key8}/{path}"))


class Address(NamedTuple):
    key8: str
    slug: str

    def __str__(self) -> str:
        return f"{self.key8}/{self.slug}"

    @property
    def path(self) -> str:
        return f"/p/{self.key8}/{self.slug}/"

    @property
    def head_key(self) -> str:
        return HEAD(*self)

    @property
    def pointer_key(self) -> str:
        return POINTER(*self)


def artifact_prefix(key8: str, digest: str) -> str:
    return ARTIFACT_FILE.prefix(key8, digest)


Sites = tuple[()] | tuple[str] | Address  # all sites, those of one `key8`, or one


def site_decided_by(key: str) -> Address | None:
    """Returns the site whose head or legacy pointer `key` is."""
    fields = HEAD.parse(key) or POINTER.parse(key)
    return Address(*fields) if fields else None


def check_key8(key8: str) -> None:
    if not re.fullmatch(KEY8, key8):
        message = f"{key8!r} is not a namespace, which has eight digits: see `sitegate sites --all`"
        raise PublishError(Problem.BAD_SLUG, message)


def check_slug(slug: str) -> None:
    if not re.fullmatch(SLUG, slug):
        raise PublishError(
            Problem.BAD_SLUG,
            f"{slug[:80]!r} is not a slug: use up to 63 of a-z, 0-9 and -, and no - at the start",
        )
