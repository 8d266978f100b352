"""`_headers`: a path pattern, then indented `Name: value` and `! Name` lines."""

import re

from gateway.site.rules.syntax import PLACEHOLDER, BadLine, Pattern, PatternIndex, read_lines

FILE = "_headers"
MAX_BLOCKS = 200
MAX_BLOCK_BYTES = 16 * 1024

Changes = dict[bytes, bytes | None]  # by lower-case name; None removes the header

_NAME = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_SET = re.compile(rf"({_NAME})[ \t]*:[ \t]*(.*)")
_REMOVE = re.compile(rf"![ \t]*({_NAME})")
_THE_GATEWAYS_OWN = re.compile(
    r"content-(length|encoding|range)|transfer-encoding|(proxy-)?connection|keep-alive|te|trailer"
    r"|upgrade|accept-ranges|vary|etag|last-modified|x-object-etag|age|date|location|set-cookie2?"
    r"|service-worker-allowed"
    r"|x-accel-.*|x-sendfile"  # orders to a reverse proxy
)


class HeaderRules:
    def __init__(self, body: bytes) -> None:
        self._blocks: list[tuple[Pattern, Changes]] = []
        self._open: Changes | None = None
        self._open_bytes = 0
        self.faults = read_lines(FILE, body, self._add)
        self.index = PatternIndex(pattern for pattern, _ in self._blocks)

    def changes(self, path: str) -> Changes:
        """Every matching block applies, and for one name the later block wins."""
        changes: Changes = {}
        for number, _ in self.index.matches(path):
            changes |= self._blocks[number][1]
        return changes

    def _add(self, line: str) -> None:
        text = line.strip()
        header = _REMOVE.fullmatch(text) or _SET.fullmatch(text)
        if text.startswith(("/", "http://", "https://")) or not (header or line[0].isspace()):
            self._open_block(text)
        elif self._open is None:
            raise BadLine("a header needs a path on a line above it")
        elif header is None:
            raise BadLine("a header is `Name: value`, or `! Name` to remove one")
        else:
            self._add_header(self._open, header)

    def _open_block(self, text: str) -> None:
        self._open, self._open_bytes = None, 0  # or a bad path's headers would join the last block
        pattern, *rest = text.split()
        if not text.startswith("/") and "://" not in pattern:
            raise BadLine("a path starts with /, and a header is `Name: value`")
        if rest and not rest[0].startswith("#"):
            raise BadLine("a path stands alone on its line; write a space in it as %20")
        if len(self._blocks) == MAX_BLOCKS:
            raise BadLine(f"a site may have {MAX_BLOCKS} blocks of headers")
        self._blocks.append((Pattern.parse(pattern), {}))
        self._open = self._blocks[-1][1]

    def _add_header(self, block: Changes, header: re.Match[str]) -> None:
        text, name = header[0], header[1].lower()
        if name == "basic-auth":
            raise BadLine("Basic-Auth is not supported: every published site is public")
        if _THE_GATEWAYS_OWN.fullmatch(name):
            raise BadLine(f"a site cannot change {header[1]}")
        if {*PLACEHOLDER.findall(text[header.end(1) + 1 :])} & self._blocks[-1][0].captured:
            raise BadLine("a header's value cannot take a :name from the path")
        self._open_bytes += len(text)
        if self._open_bytes > MAX_BLOCK_BYTES:
            raise BadLine(f"one path's headers may have {MAX_BLOCK_BYTES // 1024} KiB")
        value = header[2].encode() if header.re is _SET else None
        earlier = block.get(name.encode())
        block[name.encode()] = b"%s, %s" % (earlier, value) if earlier and value else value
