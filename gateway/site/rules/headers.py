"""`_headers`: a path pattern, then indented `Name: value` and `! Name` lines."""

import re
from dataclasses import dataclass, field

from gateway.site.rules.patterns import PLACEHOLDER, Pattern, PatternIndex, host_name, split_url
from gateway.site.rules.syntax import BadLine, IdleLine

MAX_BLOCKS = 200
MAX_BLOCK_BYTES = 16 * 1024

Changes = dict[bytes, bytes | None]  # The names are in lower case, and None removes a header.

_NAME = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_SET = re.compile(rf"({_NAME})[ \t]*:[ \t]*(.*)")
_REMOVE = re.compile(rf"![ \t]*({_NAME})")
_HOST_LABEL = re.compile(r"[a-z0-9][-a-z0-9]*")
_RESERVED = re.compile(
    r"content-(length|range)|transfer-encoding|(proxy-)?connection|keep-alive|te|trailer"
    r"|upgrade|accept-ranges|etag|last-modified|x-object-etag|age|date|location|set-cookie2?"
    r"|x-accel-.*|x-sendfile"  # A reverse proxy would take these as orders.
)
_NEEDED = ("vary", "content-encoding")  # A site may add to these, but not remove the gateway's.
_POLICY = b"content-security-policy"


@dataclass(slots=True)
class _Block:
    pattern: Pattern
    host: re.Pattern[str] | None = None
    names: frozenset[str] = frozenset()  # These are the placeholders in its host and its path.
    changes: Changes = field(default_factory=dict)
    size: int = 0
    policy_place: str = ""  # the line that sets its Content-Security-Policy


class HeaderRules:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._blocks: list[_Block] = []
        self._index = PatternIndex()
        self._open: _Block | None = None
        self.uses_host = False

    def changes(self, path: str, host: bytes) -> Changes:
        """Merges every matching block. For one name, the later block wins."""
        changes: Changes = {}
        for number in self._index.candidates(path):
            block = self._blocks[number]
            if block.host and not block.host.fullmatch(host_name(host)):
                continue
            if not block.pattern.tail or block.pattern.match(path) is not None:
                changes |= block.changes
        return changes

    def add(self, place: str, line: str) -> None:
        text = line.strip()
        header = _REMOVE.fullmatch(text) or _SET.fullmatch(text)
        is_path = text.lower().startswith(("/", "*", "http://", "https://"))
        if is_path or (text and not header and not line[0].isspace()):
            self._open_block(text)
        elif self._open is None:
            raise BadLine("a header needs a valid path on a line above it")
        elif header is None:
            raise BadLine("a header is `Name: value`, or `! Name` to remove one")
        else:
            self._add_header(self._open, place, header)

    def _open_block(self, text: str) -> None:
        self._open = None  # Otherwise the headers of a bad path would join the block before it.
        address, *rest = text.split()
        host, path = split_url(address)
        if not (host or path.startswith(("/", "*"))):
            raise BadLine("a path starts with /, and a header is `Name: value`")
        if rest and not rest[0].startswith("#"):
            raise BadLine("a path stands alone on its line; write a space in it as %20")
        if len(self._blocks) == MAX_BLOCKS:
            raise BadLine(f"a site may have {MAX_BLOCKS} blocks of headers")
        try:
            pattern = Pattern.parse(path)
        except IdleLine:
            self._open = _Block(Pattern(exact=".."))  # Its headers are checked, but never sent.
            raise
        names = frozenset([*pattern.names, *PLACEHOLDER.findall(host)])
        self._open = _Block(pattern, _host_pattern(host) if host else None, names)
        self._index.add(pattern, len(self._blocks))
        self._blocks.append(self._open)
        self.uses_host |= bool(host)

    def _add_header(self, block: _Block, place: str, header: re.Match[str]) -> None:
        name, value = header[1].lower(), header[2] if header.re is _SET else None
        if name == "basic-auth":
            raise BadLine("Basic-Auth is not supported, and without it these pages would be public")
        if _RESERVED.fullmatch(name) or (name in _NEEDED and not value):
            raise BadLine(f"a site cannot {'change' if value else 'remove'} {header[1]}")
        if block.names.intersection(PLACEHOLDER.findall(value or "")):
            raise BadLine("a header's value cannot take a :name from the path")
        block.size += len(header[0])
        if block.size > MAX_BLOCK_BYTES:
            raise BadLine(f"one path's headers may have {MAX_BLOCK_BYTES // 1024} KiB")
        key = name.encode()
        if key == _POLICY and value:
            # A block that removes the policy first means the same on every host.
            if key not in block.changes:
                self._warn_of_replaced_policy(block, place)
            block.policy_place = place
        earlier = block.changes.get(key)
        new = None if value is None else value.encode()
        block.changes[key] = b"%s, %s" % (earlier, new) if earlier and new else new

    def _warn_of_replaced_policy(self, block: _Block, place: str) -> None:
        for earlier in reversed(self._blocks):
            other_host = earlier.host and block.host and earlier.host != block.host
            if (
                earlier.policy_place
                and not other_host
                and earlier.pattern.may_overlap(block.pattern)
            ):
                self._warnings.append(
                    f"{place}: this Content-Security-Policy replaces the one at "
                    f"{earlier.policy_place}, where Cloudflare Pages would send both"
                )
                return


def _host_pattern(host: str) -> re.Pattern[str]:
    """Compiles a host. As on Cloudflare Pages, `:name` is one label, and a leading `*` several."""
    labels = []
    for label in host.removeprefix("*.").split("."):
        if not (_HOST_LABEL.fullmatch(label) or PLACEHOLDER.fullmatch(label)):
            raise BadLine(
                f"{host!r} must be a host name, which may have `:name` or start with `*.`"
            )
        labels.append("[^.]+" if label.startswith(":") else label)
    return re.compile((r".+\." if host.startswith("*.") else "") + r"\.".join(labels))
