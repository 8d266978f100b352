"""Content types by file name. A table, because `mimetypes` differs from machine to machine."""

OCTETS = "application/octet-stream"
HTML = "text/html; charset=utf-8"
SVG = "image/svg+xml"

_EXTENSIONS = {
    HTML: "html htm",
    "text/css; charset=utf-8": "css",
    "text/javascript; charset=utf-8": "js mjs cjs",
    "text/plain; charset=utf-8": "txt text log rst py toml ini asc",
    "text/markdown; charset=utf-8": "md markdown",
    "text/csv; charset=utf-8": "csv",
    "text/tab-separated-values; charset=utf-8": "tsv",
    "text/calendar; charset=utf-8": "ics",
    "text/vcard; charset=utf-8": "vcf",
    "text/vtt; charset=utf-8": "vtt",
    "application/json": "json map",
    "application/ld+json": "jsonld",
    "application/geo+json": "geojson",
    "application/manifest+json": "webmanifest",
    "application/xml": "xml xsl",
    "application/xhtml+xml": "xhtml",
    "application/atom+xml": "atom",
    "application/rss+xml": "rss",
    "application/yaml": "yaml yml",
    "application/wasm": "wasm",
    "application/pdf": "pdf",
    "application/epub+zip": "epub",
    "application/zip": "zip",
    "application/gzip": "gz tgz",
    "application/x-tar": "tar",
    "application/vnd.ms-fontobject": "eot",
    "application/vnd.apple.mpegurl": "m3u8",
    SVG: "svg",
    "image/png": "png",
    "image/apng": "apng",
    "image/jpeg": "jpg jpeg",
    "image/gif": "gif",
    "image/webp": "webp",
    "image/avif": "avif",
    "image/jxl": "jxl",
    "image/bmp": "bmp",
    "image/tiff": "tif tiff",
    "image/x-icon": "ico",
    "font/woff": "woff",
    "font/woff2": "woff2",
    "font/ttf": "ttf",
    "font/otf": "otf",
    "audio/mpeg": "mp3",
    "audio/mp4": "m4a",
    "audio/aac": "aac",
    "audio/ogg": "ogg oga opus",
    "audio/wav": "wav",
    "audio/flac": "flac",
    "video/mp4": "mp4 m4v",
    "video/webm": "webm",
    "video/ogg": "ogv",
    "video/quicktime": "mov",
    "model/gltf+json": "gltf",
    "model/gltf-binary": "glb",
}
_TYPES = {name: kind for kind, names in _EXTENSIONS.items() for name in names.split()}
_PAGE_PARTS = ("/javascript", "/wasm", "/css", "fontobject")
_COMPRESSIBLE = ("/json", "+json", "/xml", "+xml", "/javascript", "/yaml", "/wasm", "/ttf", "/otf")


def content_type_of(path: str) -> str:
    _, dot, extension = path.rpartition(".")
    return _TYPES.get(extension.lower(), OCTETS) if dot else OCTETS


def media_type(content_type: str) -> str:
    """The type without its parameters."""
    return content_type.partition(";")[0].strip().lower()


def is_compressible(content_type: str) -> bool:
    media = media_type(content_type)
    return media.startswith("text/") or media.endswith(_COMPRESSIBLE)


def is_note(path: str) -> bool:
    return path[-3:].lower() == ".md"


def is_page(content_type: str) -> bool:
    return media_type(content_type) in ("text/html", "application/xhtml+xml")


def is_page_part(content_type: str) -> bool:
    """Whether it is a script, a style, an image or a font."""
    media = media_type(content_type)
    return media.startswith(("image/", "font/")) or media.endswith(_PAGE_PARTS)
