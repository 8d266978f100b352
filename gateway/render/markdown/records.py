"""The site's JSON files: its manifest, its notes and their links, and its search index."""

import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256
from importlib.metadata import version
from typing import Any, NamedTuple

from gateway.render.markdown.options import Selection, VaultOptions
from gateway.render.markdown.page import Page
from gateway.render.markdown.text import clip, fold

NOTE_TEXT_BYTES = 32 * 1024
INLINE_TEXT_BYTES = 16 * 1024
INLINE_TOTAL_BYTES = 2 * 2**20
PATHS = {
    "catalog": "catalog.json",
    "graph": "graph.json",
    "docs": "index/docs.json",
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
    """Returns RFC 8785, which `json` writes many times faster for text and small whole numbers.

    The two differ in how they sort keys that are not ASCII, so such members come `ordered`.
    """
    members = {"format": f"hraness.wordcell.{suffix}", **members}
    text = json.dumps(members, ensure_ascii=False, separators=(",", ":"), sort_keys=not ordered)
    return f"{text}\n".encode()


def source_digest(pages: list[Page]) -> str:
    hashes = {page: sha256(page.note.source).hexdigest() for page in pages}
    notes = [{"id": page.note.id, "sha256": hashes[page], "slug": page.slug} for page in pages]
    return "sha256:" + sha256(record("site-source.v1", notes=notes)[:-1]).hexdigest()


class About(NamedTuple):
    """What the manifest says of the rest of the site."""

    title: str
    base_path: str
    source_digest: str
    assets: int
    size: int


def indexes(pages: list[Page], options: VaultOptions, about: About) -> dict[str, bytes]:
    """Returns the files that cover all the notes."""
    texts = [fold(page.facts.text) if options.index_content else "" for page in pages]
    sizes = [len(text.encode()) for text in texts]
    # One long note is enough for shards, because inline text would be cut and lose matches.
    fits = max(sizes) <= INLINE_TEXT_BYTES and sum(sizes) <= INLINE_TOTAL_BYTES
    content = "none" if not options.index_content else "inline" if fits else "shards"
    entries = [
        {"i": number, **_name(page), **_optional(type=page.note.type, g=page.facts.tags)}
        for number, page in enumerate(pages)
    ]
    files = dict(_search_index(pages, texts, content))
    files[PATHS["catalog"]] = record("site-catalog.v1", entries=entries)
    files[PATHS["graph"]] = record("site-graph.v1", edges=list(_edges(pages)))
    # These files refer to notes by number. The checksums let a reader tell that one of them is
    # from another version of the site than the rest.
    checksums = {path: zlib.crc32(body) for path, body in files.items()}
    files["reader/checksums.json"] = record("site-checksums.v1", files=checksums)

    shards = sum(path.startswith(PATHS["postingsPrefix"]) for path in files)
    size, selection = about.size + sum(map(len, files.values())), _counts(options.selection)
    described = _optional(description=options.description)
    files["manifest.json"] = record(
        "site.v1",
        site={"title": about.title, "basePath": about.base_path, **described},
        generated={"by": "sitegate", "version": version("sitegate")},
        source={"selection": selection, "notes": len(pages), "digest": about.source_digest},
        paths=PATHS,
        search={"mode": "exact", "content": content, "shards": shards, "hash": "fnv1a32-8bit"},
        counts={"notes": len(pages), "assets": about.assets, "bytes": size},
        truncated=_optional(text=any(len(p.facts.text.encode()) > NOTE_TEXT_BYTES for p in pages)),
    )
    return files


def _counts(selection: Selection) -> dict[str, object]:
    """Counts the selectors, which are left out because they name what is private."""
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


def note(page: Page) -> bytes:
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


def _search_index(pages: list[Page], texts: list[str], content: str) -> Iterator[tuple[str, bytes]]:
    docs, words = [], defaultdict[str, list[int]](list)
    for number, (page, text) in enumerate(zip(pages, texts, strict=True)):
        fields = _search_fields(page)
        doc = {"i": number, **_name(page), "p": page.facts.summary, "f": fields}
        docs.append(doc | {"x": text} if content == "inline" else doc)
        for word in set(" ".join([text, *fields.values()]).split(" ")):
            words[word].append(number)
    postings = defaultdict[str, list[int]](list)
    for word, numbers in words.items():  # The pattern is slow, so it sees each word only once.
        for term in set(_TERM.findall(word)):
            postings[term] += numbers
    terms = sorted(postings, key=lambda term: term.encode("utf-16-be"))
    yield PATHS["docs"], record("site-docs.v1", content=content, docs=docs)
    yield PATHS["terms"], record("site-terms.v1", terms=terms)
    shards: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for term in terms if content == "shards" else ():
        shards[shard_of(term)][term] = list(dict.fromkeys(sorted(postings[term])))
    for shard, members in shards.items():
        body = record("site-postings.v1", ordered=True, postings=members, shard=shard)
        yield f"{PATHS['postingsPrefix']}{shard}.json", body


def shard_of(term: str) -> str:
    """Returns the top byte of 32-bit FNV-1a over UTF-16 units."""
    state = 0x811C9DC5
    for (unit,) in struct.iter_unpack("<H", term.encode("utf-16-le")):
        state = (state ^ unit) * 0x01000193 & 0xFFFFFFFF
    return f"{state >> 24:02x}"


def _search_fields(page: Page) -> dict[str, str]:
    """Returns the fields. Of the other front matter, they have only what the page shows."""
    note = page.note
    shown = (value.text for values in page.properties.values() for value in values)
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
