"""What the API and its clients agree on. Clients import this, so it loads no library."""

import re
from typing import Final
from urllib.parse import urlsplit

CONTRACT: Final = "hraness.wordcell.hosted-operation.v1"
OPERATION_ID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
TOKEN_FORMAT = re.compile(r"wc_pub_[0-9a-f]{48}")
COMMIT = "[0-9A-Za-z][-+._0-9A-Za-z]{0,63}"
DETAIL_HEADER = "x-error-detail"
NAMESPACE_HEADER = "x-sitegate-namespace"

MAX_SITE_FILES = 100_000
MAX_SITE_BYTES = 4 * 2**30
WORKER_FILES, WORKER_BYTES = 3500, 256 * 2**20  # The Worker refuses a head that counts more.
MAX_REQUEST_FILES = 256  # A vault with more files is uploaded ahead of its publication.
MAX_LISTED = 10_000  # One reply lists no more files than this.
MIN_NEEDLE_BYTES, MAX_NEEDLE_BYTES = 8, 64 * 1024  # of what a purge searches for
MAX_READ_PIECES = 500
MAX_READ_BYTES = 4 * 2**20

_MOUNT = re.compile(r"(?:/(?!\.\.?(?:/|$))[-.~\w]+)*/*", re.ASCII)


def parse_base_url(url: str) -> str:
    """Returns an origin, with any path at which a reverse proxy mounts the gateway."""
    parts = urlsplit(url)
    bare = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    well_formed = parts.hostname and parts.port != 0 and url.rstrip("/") == bare
    if parts.scheme not in ("http", "https") or not (well_formed and _MOUNT.fullmatch(parts.path)):
        raise ValueError("must be an origin and perhaps a path, such as https://example.com/sites")
    return bare
