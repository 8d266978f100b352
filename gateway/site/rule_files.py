"""What `_redirects` and `_headers` have in common: lines, comments, and faults with a place."""

import codecs
import re
from collections.abc import Callable

MAX_FILE_BYTES = 2 * 2**20
MAX_LINE_BYTES = 8192

_MAX_FAULTS = 100
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class BadLine(ValueError):
    pass


def read_lines(name: str, body: bytes, take: Callable[[str], None]) -> list[str]:
    """Give `take` each line that says something. Returns the faults, each with its line."""
    if len(body) > MAX_FILE_BYTES:
        return [f"{name} is over {MAX_FILE_BYTES // 2**20} MiB"]
    faults: list[str] = []
    for number, line in enumerate(body.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            if line.strip() and not line.lstrip().startswith(b"#"):
                take(_text_of(line))
        except BadLine as fault:
            faults.append(f"{name}, line {number}: {fault}")
            if len(faults) == _MAX_FAULTS:
                break
    return faults


def _text_of(line: bytes) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise BadLine(f"it is over {MAX_LINE_BYTES:,} bytes")
    try:
        text = line.decode()
    except UnicodeDecodeError:
        raise BadLine("it is not UTF-8: save the file as UTF-8") from None
    if _CONTROL.search(text):
        raise BadLine("it holds a control character")
    return text
