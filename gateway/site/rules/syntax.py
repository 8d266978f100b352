"""Rule files as lines of text, and what can be wrong with a line.

`netlify.toml` is translated into the lines that `_redirects` and `_headers` would have, so each
kind of rule has one parser.
"""

import codecs
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

REDIRECTS = "_redirects"
HEADERS = "_headers"
NETLIFY_TOML = "netlify.toml"

MAX_FILE_BYTES = 2 * 2**20
MAX_LINE_BYTES = 8192

_MAX_FAULTS = 10_000
_MAX_LISTED = 200
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
RESTRICTS_ACCESS = re.compile(
    r"\brole\s*=|basic-auth|\s(?:40[13]|451|[45][0-9][0-9]!)(?!\w)", re.IGNORECASE
)


class BadLine(ValueError):
    """The line is wrong or unsupported, and stops a publication."""


class IdleLine(ValueError):
    """The line can never do anything useful, so it is left out with a warning."""


class Line(NamedTuple):
    place: str
    text: bytes


class Fault(NamedTuple):
    place: str
    reason: str
    skippable: bool = False  # The site can be published without the line.

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


def describe_faults(faults: Sequence[Fault]) -> str:
    """Returns one message with a line for each fault, so that all can be mended at once."""
    lines = [str(fault) for fault in faults[:_MAX_LISTED]]
    if unlisted := len(faults) - len(lines):
        lines.append(f"There are {unlisted:,} more.")
    return "\n".join(lines)


class Source:
    """The lines of a site's rule files, and the faults and warnings that reading them gave."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.faults: list[Fault] = []
        self.warnings: list[str] = []
        self._files = files
        self._config = self._read_config()

    def lines(self, name: str) -> Iterator[Line]:
        """Returns the lines of `REDIRECTS` or `HEADERS`, followed by those from `netlify.toml`."""
        for number, text in enumerate(self._body(name).splitlines(), 1):
            if text.strip() and not text.lstrip().startswith(b"#"):
                yield Line(f"{name}, line {number}", text)
        key = name.removeprefix("_")
        translate = _redirect_lines if name == REDIRECTS else _header_lines
        tables = self._config.get(key, [])
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            place = f"{NETLIFY_TOML}, [[{key}]] number {number}"
            try:
                yield from translate(place, _table(table, "it"))
            except BadLine as fault:
                self.faults.append(Fault(place, str(fault)))

    def feed(self, name: str, parse: Callable[[str, str], None]) -> None:
        """Calls `parse` with the place and the text of each line, and notes what it raises."""
        for place, text in self.lines(name):
            decoded = ""
            try:
                parse(place, decoded := _decoded(text))
            except IdleLine as warning:
                self.warnings.append(f"{place}: {warning}")
            except BadLine as fault:
                self.faults.append(Fault(place, str(fault), _is_skippable(decoded)))
            if len(self.faults) + len(self.warnings) > _MAX_FAULTS:
                self.faults.append(Fault(name, "it has too many faults to read on"))
                break

    def _body(self, name: str) -> bytes:
        body = self._files.get(name, b"")
        if len(body) > MAX_FILE_BYTES:
            self.faults.append(Fault(name, f"it is over {MAX_FILE_BYTES // 2**20} MiB"))
            return b""
        return body.removeprefix(codecs.BOM_UTF8)

    def _read_config(self) -> dict[str, Any]:
        try:
            config = tomllib.loads(self._body(NETLIFY_TOML).decode())
        except (ValueError, RecursionError) as error:
            self.faults.append(Fault(NETLIFY_TOML, f"it is not TOML in UTF-8: {error}"))
            return {}
        if "edge_functions" in config:
            self.warnings.append(f"{NETLIFY_TOML}: its edge functions are not run")
        match config:
            case {"context": {"production": {"redirects": _} | {"headers": _}}}:
                reason = "its rules are not applied: move them to the top level"
                self.faults.append(Fault(f"{NETLIFY_TOML}, [context.production]", reason))
        return config


def _decoded(line: bytes) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise BadLine(f"it is over {MAX_LINE_BYTES:,} bytes")
    try:
        text = line.decode()
    except UnicodeDecodeError:
        raise BadLine("it is not UTF-8: save the file as UTF-8") from None
    if _CONTROL.search(text):
        raise BadLine("it holds a control character")
    return text


def _is_skippable(line: str) -> bool:
    """Whether leaving out a line exposes nothing. `line` is empty if it could not be read.

    An unreadable line may also be a path, whose headers would then join the block before it.
    """
    return bool(line) and not RESTRICTS_ACCESS.search(line)


def _redirect_lines(place: str, table: dict[str, Any]) -> Iterator[Line]:
    """Converts a redirect. Netlify still reads the names `origin`, `destination` and `params`."""
    source = table.get("from", table.get("origin"))
    if not isinstance(source, str) or not source:
        raise BadLine("it needs `from`")
    query = _table(table.get("query", table.get("params", {})), "`query`")
    conditions = _table(table.get("conditions", {}), "`conditions`")
    words = [
        _as_path(source),
        *(f"{name}={_joined(value, ',')}" for name, value in query.items()),
        _as_path(str(table.get("to", table.get("destination", "")))),
        f"{table.get('status', 301)}{'!' if table.get('force') else ''}",
        *(f"{name}={_joined(value, ',')}" for name, value in conditions.items()),
    ]
    text = " ".join(re.sub(r"\s", "%20", word.strip()) for word in words if word)
    yield Line(f"{place} ({source[:60]!r})", text.encode())


def _header_lines(place: str, table: dict[str, Any]) -> Iterator[Line]:
    path, values = table.get("for"), _table(table.get("values", {}), "`values`")
    if not isinstance(path, str) or not path:
        raise BadLine("it needs `for`")
    yield Line(place, re.sub(r"\s", "%20", _as_path(path.strip())).encode())
    for name, value in values.items():
        # A long value, such as a content security policy, is often written over several lines.
        text = " ".join(f"{name}: {_joined(value, ', ')}".split())
        yield Line(f"{place} ({name!r})", f"  {text}".encode())


def _as_path(text: str) -> str:
    is_relative = text and not re.match(r"/|[A-Za-z]+:", text)
    return f"/{text.removeprefix('./')}" if is_relative else text


def _joined(value: object, separator: str) -> str:
    values = value if isinstance(value, list) else [value]
    return separator.join(str(v).lower() if isinstance(v, bool) else str(v) for v in values)


def _table(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadLine(f"{name} must be a table")
    return value
