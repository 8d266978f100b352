"""The files that the reader searches. `reader/search.js` splits and hashes words the same way."""

import heapq
import re
import struct
from collections import defaultdict

import rfc8785

from gateway.render.markdown.front_matter import Value
from gateway.render.markdown.records import PATHS, record
from gateway.render.markdown.site import Page
from gateway.render.markdown.syntax import WIKI_LINK
from gateway.render.markdown.text import clip, fold

FIELD_BYTES = 4 * 1024
INLINE_TEXT_BYTES = 16 * 1024
INLINE_TOTAL_BYTES = 2 * 2**20
MAX_TERMS = 250_000

_TERM = re.compile(r"[^\W_]+")


class SearchIndex:
    def __init__(self, pages: list[Page], index_content: bool) -> None:
        self.text_truncated = False
        texts = [fold(page.body.text) if index_content else "" for page in pages]
        inline_size = sum(len(clip(text, INLINE_TEXT_BYTES).encode()) for text in texts)
        fits = inline_size <= INLINE_TOTAL_BYTES
        self.content = "none" if not index_content else "inline" if fits else "shards"

        docs = []
        postings: dict[str, list[int]] = defaultdict(list)
        for page, text in zip(pages, texts, strict=True):
            fields = {name: self._cut(fold(field), FIELD_BYTES) for name, field in _fields(page)}
            doc = {"i": page.place.number, "s": page.place.slug, "t": page.note.title, "f": fields}
            if self.content == "inline":
                doc["x"] = text = self._cut(text, INLINE_TEXT_BYTES)
            docs.append(doc | {"p": page.body.summary})
            for term in set(_TERM.findall(" ".join([text, *fields.values()]))):
                postings[term].append(page.place.number)

        terms = set(postings)
        self.terms_truncated = len(terms) > MAX_TERMS
        if self.terms_truncated:  # long terms are mostly hashes and encoded data
            terms = set(heapq.nsmallest(MAX_TERMS, terms, key=lambda term: (len(term), term)))
        shards: dict[str, dict[str, list[int]]] = defaultdict(dict)
        if self.content == "shards":
            for term in terms:
                shards[shard_of(term)][term] = postings[term]
        self.shards = len(shards)
        self.files = {
            PATHS["docs"]: record("site-docs.v1", content=self.content, docs=docs),
            PATHS["terms"]: record("site-terms.v1", terms=sorted(terms)),
        } | {
            f"index/c/{shard}.json": record("site-postings.v1", shard=shard, postings=members)
            for shard, members in shards.items()
        }

    def _cut(self, text: str, size: int) -> str:
        kept = clip(text, size)
        self.text_truncated |= kept != text
        return kept


def shard_of(term: str) -> str:
    """The top byte of 32-bit FNV-1a over UTF-16 units."""
    state = 0x811C9DC5
    for (unit,) in struct.iter_unpack("<H", term.encode("utf-16-le")):
        state = (state ^ unit) * 0x01000193 & 0xFFFFFFFF
    return f"{state >> 24:02x}"


def _fields(page: Page) -> list[tuple[str, str]]:
    note = page.note
    # Relations and links in front matter can name excluded notes, unseen on the page.
    members = _without_links({key: note.members[key] for key in note.members if key != "relations"})
    return [
        ("t", note.title),
        ("a", "\n".join(note.aliases)),
        ("p", f"{note.path}\n{note.id}"),
        ("g", "\n".join(note.tags)),
        ("m", rfc8785.dumps(members).decode()),
    ]


def _without_links(value: Value) -> Value:
    if isinstance(value, dict):
        return {key: _without_links(member) for key, member in value.items()}
    if isinstance(value, list):  # unquoted, `[[note]]` is a list in a list
        return [_without_links(item) for item in value if not isinstance(item, list)]
    return WIKI_LINK.sub(r"\3", value) if isinstance(value, str) else value
