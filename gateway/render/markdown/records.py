"""The site's JSON files: its manifest, its notes and their links, and its search index."""

import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from hashlib import sha256
from importlib.metadata import version
from typing import Any

from gateway.render.markdown.options import SEARCH_DOCS, Selection, VaultOptions
from gateway.render.markdown.page import Page
from gateway.render.markdown.text import clip, fold

NOTE_TEXT_BYTES = 32 * 1024
INLINE_TEXT_BYTES = 16 * 1024
INLINE_TOTAL_BYTES = 2 * 2**20
PATHS = {
    "catalog": "catalog.json",
    "graph": "graph.json",
    "docs": SEARCH_DOCS,
    "terms": "index/terms.json",
    "postingsPrefix": "index/c/",
    "notePrefix": "n/",
    "assetPrefix": "assets/",
    "readerPrefix": "reader/",
}

# A term runs from one space or punctuation mark to the next, whatever its script, and keeps the
# signs of `C++` and `C#`. `reader/search.js` splits a query by the same pattern, so a word occurs
# in a note exactly if it occurs in one of the note's terms.
_TERM = re.compile(
    r"[^\x00-/:-@\[-`{-\xbf\u0964\u0965\u2000-\u200b\u200e-\u206f\u3000-\u3004\u3008-\u3020\u30fb"
    r"\uff01-\uff0f\uff1a-\uff20]+[+#]*|\++"
)


def record(suffix: str, *, ordered: bool = False, **members: Any) -> bytes:
    """RFC 8785, which `json` also writes, many times faster, for text and small whole numbers.

    The two differ in how they sort keys that are not ASCII, so such members come `ordered`.
    """
    members = {"format": f"hraness.wordcell.{suffix}", **members}
    text = json.dumps(members, ensure_ascii=False, separators=(",", ":"), sort_keys=not ordered)
    return f"{text}\n".encode()


def source_digest(pages: list[Page]) -> str:
    notes = [
        {"id": page.note.id, "sha256": sha256(page.note.source).hexdigest(), "slug": page.slug}
        for page in pages
    ]
    return "sha256:" + sha256(record("site-source.v1", notes=notes)[:-1]).hexdigest()


def json_files(pages: list[Page], index_content: bool) -> dict[str, bytes]:
    """Every JSON file but the manifest."""
    entries = [
        {"i": number, **_name(page), **_optional(type=page.note.type, g=page.facts.tags)}
        for number, page in enumerate(pages)
    ]
    files = {
        PATHS["catalog"]: record("site-catalog.v1", entries=entries),
        PATHS["graph"]: record("site-graph.v1", edges=list(_edges(pages))),
        **dict(_search_index(pages, index_content)),
    }
    # These files refer to notes by number. The checksums let a reader tell that one of them is
    # from another version of the site than the rest.
    checksums = {path: zlib.crc32(body) for path, body in files.items()}
    files["reader/checksums.json"] = record("site-checksums.v1", files=checksums)
    return files | {f"n/{p.slug}.json" if p.slug else "index.json": _note(p) for p in pages}


def manifest(
    pages: list[Page],
    files: Mapping[str, bytes],
    asset_sizes: list[int],
    options: VaultOptions,
    site: Mapping[str, str],
) -> bytes:
    texts = (page.facts.text for page in pages)
    return record(
        "site.v1",
        site={**site, **_optional(description=options.description)},
        generated={"by": "sitegate", "version": version("sitegate")},
        source={
            "selection": _selection_counts(options.selection),
            "notes": len(pages),
            "digest": source_digest(pages),
        },
        paths=PATHS,
        search={
            "mode": "exact",
            "content": _content_mode(pages, options.index_content),
            "shards": sum(path.startswith(PATHS["postingsPrefix"]) for path in files),
            "hash": "fnv1a32-8bit",
        },
        counts={
            "notes": len(pages),
            "assets": len(asset_sizes),
            "bytes": sum(map(len, files.values())) + sum(asset_sizes),
        },
        truncated=_optional(text=any(len(text.encode()) > NOTE_TEXT_BYTES for text in texts)),
    )


def _selection_counts(selection: Selection) -> dict[str, object]:
    """The selectors themselves are left out, because they name what is private."""
    return {
        "includes": [],
        "excludes": [],
        "includeCount": len(selection.includes),
        "excludeCount": len(selection.excludes),
        "includeGlobCount": len(selection.include_globs),
        "excludeGlobCount": len(selection.exclude_globs),
        "fromCount": int(selection.from_ is not None),
        "filterCount": len(selection.filters),
        "tagCount": len(selection.tags),
        "scopeCount": 0,
    }


def _note(page: Page) -> bytes:
    text = clip(page.facts.text, NOTE_TEXT_BYTES)
    return record(
        "site-note.v1",
        id=page.note.id,
        slug=page.slug,
        title=page.note.title,
        aliases=page.note.aliases,
        **_optional(type=page.note.type),
        tags=page.facts.tags,
        summary=page.facts.summary,
        text=text,
        textTruncated=text != page.facts.text,
        links=list(map(_name, page.links)),
        backlinks=list(map(_name, page.backlinks)),
        relations=[{"p": name, **_name(other)} for name, other in page.relations],
        relationBacklinks=[{"p": name, **_name(other)} for name, other in page.relation_backlinks],
    )


def _edges(pages: list[Page]) -> Iterator[dict[str, object]]:
    numbers = {page: number for number, page in enumerate(pages)}
    for page in pages:
        links = [(numbers[other], "link", "") for other in page.links]
        relations = [(numbers[other], "relation", name) for name, other in page.relations]
        for target, kind, predicate in sorted(links + relations):
            yield {"s": numbers[page], "t": target, "k": kind, **_optional(p=predicate)}


def _content_mode(pages: list[Page], index_content: bool) -> str:
    """One long note is enough for shards, because inline text would be cut and lose matches."""
    if not index_content:
        return "none"
    sizes = [len(fold(page.facts.text).encode()) for page in pages]
    fits = max(sizes) <= INLINE_TEXT_BYTES and sum(sizes) <= INLINE_TOTAL_BYTES
    return "inline" if fits else "shards"


def _search_index(pages: list[Page], index_content: bool) -> Iterator[tuple[str, bytes]]:
    content, docs = _content_mode(pages, index_content), []
    postings: dict[str, list[int]] = defaultdict(list)
    for number, page in enumerate(pages):
        fields = _search_fields(page)
        doc = {"i": number, **_name(page), "p": page.facts.summary, "f": fields}
        text = fold(page.facts.text) if index_content else ""
        docs.append(doc | {"x": text} if content == "inline" else doc)
        for term in set(_TERM.findall(" ".join([text, *fields.values()]))):
            postings[term].append(number)
    terms = sorted(postings, key=lambda term: term.encode("utf-16-be"))
    yield PATHS["docs"], record("site-docs.v1", content=content, docs=docs)
    yield PATHS["terms"], record("site-terms.v1", terms=terms)
    shards: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for term in terms if content == "shards" else ():
        shards[shard_of(term)][term] = postings[term]
    for shard, members in shards.items():
        body = record("site-postings.v1", ordered=True, postings=members, shard=shard)
        yield f"{PATHS['postingsPrefix']}{shard}.json", body


def shard_of(term: str) -> str:
    """The top byte of 32-bit FNV-1a over UTF-16 units."""
    state = 0x811C9DC5
    for (unit,) in struct.iter_unpack("<H", term.encode("utf-16-le")):
        state = (state ^ unit) * 0x01000193 & 0xFFFFFFFF
    return f"{state >> 24:02x}"


def _search_fields(page: Page) -> dict[str, str]:
    """Of the other front matter, the index has only what the page shows."""
    note = page.note
    shown = (value.text for values in page.body.properties.values() for value in values)
    fields = {
        "t": [note.title],
        "a": note.aliases,
        "p": [note.path, note.id],
        "g": page.facts.tags,
        "m": list(filter(None, (note.description, note.type, *shown))),
    }
    return {name: fold("\n".join(lines)) for name, lines in fields.items()}


def _name(page: Page) -> dict[str, str]:
    return {"s": page.slug, "t": page.note.title}


def _optional(**members: object) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value}
