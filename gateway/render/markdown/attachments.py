"""The attachments that published notes refer to, named by their content."""

import re
from collections.abc import Mapping

from gateway.render.markdown.links import Paths, Target, only
from gateway.render.markdown.options import Asset, Attachment
from gateway.site.content_types import OCTETS, content_type_of, is_note

_EXTENSION = re.compile(r"\.([a-zA-Z0-9]{1,16})\Z")
# Any other type could be a page or a script, on an origin that sites share.
_KEPT_TYPES = ("image/", "audio/", "video/", "application/pdf")


def is_media(path: str) -> bool:
    return content_type_of(path).startswith(_KEPT_TYPES)


class Attachments:
    def __init__(self, available: Mapping[str, Attachment]) -> None:
        self.used: dict[str, Asset] = {}
        self.missing: set[str] = set()
        self._available = available
        self._paths = Paths(path for path in available if not is_note(path))

    @property
    def size(self) -> int:
        return sum(self._available[asset.source_path].size for asset in self.used.values())

    def use(self, target: Target, source: str) -> str | None:
        """Publish the attachment, and return its path in the site."""
        path = only(self._paths.matches(target, source))
        if path is None:
            if content_type_of(target.name) != OCTETS and not is_note(target.name):
                self.missing.add(target.name)
            return None
        extension = found[1].lower() if (found := _EXTENSION.search(path)) else "bin"
        published = f"assets/{self._available[path].sha256[:16]}.{extension}"
        content_type = content_type_of(path) if is_media(path) else OCTETS
        self.used.setdefault(published, Asset(path, content_type))
        return published
