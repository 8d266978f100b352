"""Content types, decided by a file's name and its first bytes.

The table is spelled out because `mimetypes` differs between machines and Python versions, and a
site must get the same types wherever it is published.
"""

import codecs
import json
import re
from typing import NamedTuple

OCTETS = "application/octet-stream"
HTML = "text/html; charset=utf-8"
SVG = "image/svg+xml"
SNIFF_BYTES = 64 * 1024

_UTF8 = "; charset=utf-8"
_EXTENSIONS = {
    "text/html": "html htm shtml",
    "text/css": "css",
    "text/javascript": "js mjs cjs jsx",
    "text/plain": (
        "txt text log rst adoc py toml ini cfg conf asc diff patch tex bib srt "
        "c h cpp hpp go rs java rb ps1 glsl vert frag wgsl md5 sha1 sha256 sha512"
    ),
    "text/markdown": "md markdown mdx",
    "text/csv": "csv",
    "text/tab-separated-values": "tsv",
    "text/calendar": "ics",
    "text/vcard": "vcf",
    "text/vtt": "vtt",
    "text/turtle": "ttl",
    "text/cache-manifest": "appcache",
    "text/x-component": "rsc",
    "application/json": "json map topojson",
    "application/ld+json": "jsonld",
    "application/geo+json": "geojson",
    "application/manifest+json": "webmanifest",
    "application/importmap+json": "importmap",
    "application/x-ipynb+json": "ipynb",
    "application/x-ndjson": "ndjson jsonl",
    "application/xml": "xml xsl xsd plist pom",
    "application/xml-dtd": "dtd",
    "application/xslt+xml": "xslt",
    "application/xhtml+xml": "xhtml xht",
    "application/atom+xml": "atom",
    "application/rss+xml": "rss",
    "application/rdf+xml": "rdf owl",
    "application/mathml+xml": "mml",
    "application/gpx+xml": "gpx",
    "application/dash+xml": "mpd",
    "application/opensearchdescription+xml": "osdx",
    "application/vnd.google-earth.kml+xml": "kml",
    "application/vnd.google-earth.kmz": "kmz",
    "text/x-opml": "opml",
    "application/yaml": "yaml yml",
    "application/sql": "sql",
    "application/x-sh": "sh bash",
    "application/wasm": "wasm",
    # Documents
    "application/pdf": "pdf",
    "application/postscript": "ps eps",
    "application/rtf": "rtf",
    "application/epub+zip": "epub",
    "application/x-mobipocket-ebook": "mobi",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.ms-powerpoint": "ppt",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": "pptx",
    "application/vnd.oasis.opendocument.text": "odt",
    "application/vnd.oasis.opendocument.spreadsheet": "ods",
    "application/vnd.oasis.opendocument.presentation": "odp",
    "application/vnd.oasis.opendocument.graphics": "odg",
    "application/vnd.sqlite3": "sqlite sqlite3",
    "application/vnd.apache.parquet": "parquet",
    "application/vnd.pmtiles": "pmtiles",
    "application/vnd.mapbox-vector-tile": "mvt",
    # Archives and installers
    "application/zip": "zip whl",
    "application/gzip": "gz tgz",
    "application/x-tar": "tar",
    "application/x-bzip2": "bz2",
    "application/x-xz": "xz",
    "application/zstd": "zst",
    "application/x-7z-compressed": "7z",
    "application/vnd.rar": "rar",
    "application/java-archive": "jar war",
    "application/vnd.android.package-archive": "apk",
    "application/vnd.debian.binary-package": "deb udeb",
    "application/x-rpm": "rpm",
    "application/x-apple-diskimage": "dmg",
    "application/x-iso9660-image": "iso",
    "application/vnd.microsoft.portable-executable": "exe",
    "application/x-msi": "msi",
    "application/msix": "msix",
    "application/appinstaller": "appinstaller",
    "application/x-xpinstall": "xpi",
    "application/x-chrome-extension": "crx",
    "application/x-bittorrent": "torrent",
    "application/x-shockwave-flash": "swf",
    "application/vnd.apple.pkpass": "pkpass",
    "application/x-apple-aspen-config": "mobileconfig",
    # Certificates and signatures
    "application/x-x509-ca-cert": "crt der",
    "application/pkix-cert": "cer",
    "application/pkix-crl": "crl",
    "application/x-pem-file": "pem",
    "application/pgp-signature": "sig",
    # Images
    SVG: "svg",
    "image/png": "png",
    "image/apng": "apng",
    "image/jpeg": "jpg jpeg jpe jfif",
    "image/gif": "gif",
    "image/webp": "webp",
    "image/avif": "avif",
    "image/heic": "heic",
    "image/heif": "heif",
    "image/jxl": "jxl",
    "image/jp2": "jp2",
    "image/ktx": "ktx",
    "image/ktx2": "ktx2",
    "image/bmp": "bmp",
    "image/tiff": "tif tiff",
    "image/x-icon": "ico cur",
    # Fonts
    "font/woff": "woff",
    "font/woff2": "woff2",
    "font/ttf": "ttf",
    "font/otf": "otf",
    "font/collection": "ttc",
    "application/vnd.ms-fontobject": "eot",
    # Sound, video and models
    "audio/mpeg": "mp3",
    "audio/mp4": "m4a m4b",
    "audio/aac": "aac",
    "audio/ogg": "ogg oga opus",
    "audio/webm": "weba",
    "audio/wav": "wav",
    "audio/aiff": "aif aiff",
    "audio/flac": "flac",
    "audio/midi": "mid midi",
    "audio/x-mpegurl": "m3u",
    "application/vnd.apple.mpegurl": "m3u8",
    "video/mp4": "mp4 m4v",
    "video/iso.segment": "m4s",
    "video/mp2t": "ts m2ts",
    "video/mpeg": "mpg mpeg",
    "video/webm": "webm",
    "video/ogg": "ogv",
    "video/quicktime": "mov",
    "video/x-matroska": "mkv",
    "video/x-msvideo": "avi",
    "video/x-ms-wmv": "wmv",
    "video/x-flv": "flv",
    "video/3gpp": "3gp",
    "model/gltf+json": "gltf",
    "model/gltf-binary": "glb",
    "model/obj": "obj",
    "model/stl": "stl",
    "model/vnd.usdz+zip": "usdz",
}
_TYPES = {
    extension: media + _UTF8 if media.startswith("text/") else media
    for media, extensions in _EXTENSIONS.items()
    for extension in extensions.split()
}
_COMPRESSIBLE = (
    *("/json", "+json", "/x-ndjson", "/xml", "+xml", "/yaml", "/sql", "/x-sh", "/javascript"),
    *("/wasm", "/ttf", "/otf", "model/obj"),
)

# Each group is named after the extension that such a file would usually have.
_SIGNATURE = re.compile(
    rb"""(?P<png>\x89PNG\r\n) | (?P<jpg>\xff\xd8\xff) | (?P<gif>GIF8[79]a) | (?P<ico>\0\0\x01\0)
    | RIFF.{4}(?:(?P<webp>WEBP) | (?P<wav>WAVE))
    | \0.{3}ftyp(?:(?P<avif>avi[fs]) | (?P<m4a>M4A) | (?P<mp4>iso|mp4|avc))
    | (?P<webm>\x1a\x45\xdf\xa3) | (?P<mp3>ID3[\x02-\x04]) | (?P<ogg>OggS\0)
    | (?P<woff>wOFF) | (?P<woff2>wOF2) | (?P<wasm>\0asm)
    | (?P<pdf>%PDF-) | (?P<zip>PK\x03\x04) | (?P<gz>\x1f\x8b\x08)""",
    re.VERBOSE | re.DOTALL,
)
_MARKUP = re.compile(
    rb"""(?>\s | <!--.*?--> | <\?.*?\?>)*+ <(?:!doctype\s+)?
    (?:(?P<html>html|head|body|meta|title) | (?P<svg>svg) | (?P<rss>rss) | (?P<atom>feed))[\s>]
    | (?P<xml><\?xml\s)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_BINARY = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")

_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_META_CHARSET = re.compile(rb"""<meta\s[^<>]*?charset\s*=\s*+["']?\s*([-\w]+)""", re.IGNORECASE)
_CSS_CHARSET = re.compile(rb'@charset "([-\w]+)"')

_PRECOMPRESSED = re.compile(r"(.+\.(?:m?js|wasm|data|mem|symbols\.json))\.(gz|br)", re.IGNORECASE)


def content_type_of(path: str) -> str:
    """Returns the type that a name implies. Text is taken to be UTF-8, as Sitegate writes it."""
    _, dot, extension = path.rpartition(".")
    return _TYPES.get(extension.lower(), OCTETS) if dot else OCTETS


def sniffed_type(path: str, start: bytes) -> str:
    """Returns a prebuilt file's type. `start` is its first `SNIFF_BYTES`, or all that it has."""
    has_extension = "." in path.rpartition("/")[2].lstrip(".")
    content_type = content_type_of(path) if has_extension else _type_by_content(start)
    # A header's charset overrides the file's own declaration, so a wrong one garbles the text.
    if content_type.endswith(_UTF8) and not _is_utf8(start, content_type):
        return content_type.removesuffix(_UTF8)
    return content_type


def _type_by_content(start: bytes) -> str:
    text = start.removeprefix(codecs.BOM_UTF8)
    if match := _SIGNATURE.match(start) or _MARKUP.match(text):
        return _TYPES[str(match.lastgroup)]
    if _BINARY.search(start):
        return OCTETS
    return _TYPES["json" if _is_json(text, is_whole=len(start) < SNIFF_BYTES) else "txt"]


def _is_json(text: bytes, *, is_whole: bool) -> bool:
    if not is_whole:
        return re.match(rb'[\s\[]*\{\s*"', text) is not None
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_utf8(start: bytes, content_type: str) -> bool:
    if start.startswith(codecs.BOM_UTF8):
        return True
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) < SNIFF_BYTES)
    except UnicodeDecodeError:
        return False
    if content_type == HTML:
        declared = _META_CHARSET.search(_COMMENT.sub(b"", start))
    else:
        declared = _CSS_CHARSET.match(start)
    return declared is None or declared[1].lower() in (b"utf-8", b"utf8")


class Precompressed(NamedTuple):
    content_type: str
    encoding: bytes


def precompressed(path: str) -> Precompressed | None:
    """Returns the inner type and the encoding of an `.svgz`, or of a file in a game's build.

    Unity's loader asks for `game.wasm.br` by that name, and counts on the browser to decode it.
    Any other compressed file, such as `data.csv.gz`, is a download and gives None.
    """
    if path.lower().endswith(".svgz"):
        return Precompressed(SVG, b"gzip")
    if match := _PRECOMPRESSED.fullmatch(path):
        encoding = b"br" if match[2].lower() == "br" else b"gzip"
        return Precompressed(content_type_of(match[1]), encoding)
    return None


def media_type(content_type: str) -> str:
    """Returns the type without its parameters."""
    return content_type.partition(";")[0].strip().lower()


def is_compressible(content_type: str) -> bool:
    media = media_type(content_type)
    return media.startswith("text/") or media.endswith(_COMPRESSIBLE)


def is_note(path: str) -> bool:
    return path[-3:].lower() == ".md"


def is_page(content_type: str) -> bool:
    return media_type(content_type) in ("text/html", "application/xhtml+xml")
