"""Links as one page must spell them, so that the site works under any prefix."""

from collections.abc import Collection
from urllib.parse import quote

from markdown_it.token import Token

from gateway.render.markdown.links import target_of
from gateway.render.markdown.prose import Destination, on_the_web
from gateway.render.markdown.syntax import address_of
from gateway.render.markdown.text import nfc
from gateway.render.site_links import resolve


class Links:
    def __init__(self, folder: str, all_folders: Collection[str]) -> None:
        # Never empty, so that no path after it can be read as a scheme or a host.
        self.root = "../" * folder.count("/") or "./"
        self.here = self.root + quote(folder)
        self._folders = all_folders

    def href(self, written: str) -> str:
        """An author's path starts from the site's root, with or without its slash."""
        if written.startswith(("#", "?")) or (target := resolve("/", written)) is None:
            return written
        path = nfc(target).lstrip("/")
        if f"{path}/" in self._folders:
            path += "/"  # saves a redirect
        address, mark, fragment = written.partition("#")
        _, question, query = address.partition("?")
        return f"{self.root}{quote(path)}{question}{query}{mark}{fragment}"

    def in_markdown(self, token: Token) -> Destination | None:
        if target_of(token) is None:
            return on_the_web(token)
        return Destination({"href": self.href(str(address_of(token)))})
