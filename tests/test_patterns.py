"""Before 3.11.5, Python matches a possessive group wrongly unless it is atomic too.

Debian 12 has 3.11.2, where `(?:a|b(?=c))*+` can keep what its last, failed round has read.
"""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOKEN = re.compile(
    r"\\.|\[\^?\]?(?:\\.|[^]])*\]|\(\)|(\((?:\?>)?)|(\)(?:(?:[*+?]|\{[\d,]+\})\+)?)", re.S
)


def has_unsafe_group(pattern):
    opened = []
    for opening, closing in TOKEN.findall(pattern):
        if opening:
            opened.append(opening)
        elif closing and (opened.pop() if opened else "") != "(?>" and closing != ")":
            return True
    return False


def test_every_possessive_group_is_atomic():
    texts = [
        node.value.decode("latin-1") if isinstance(node.value, bytes) else str(node.value)
        for package in ("gateway", "signer")
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant)
    ]
    assert [text for text in texts if ")" in text and has_unsafe_group(text)] == []


def test_an_unsafe_group_is_found():
    patterns = [r"(?:a(b))*+", r"(?>a(?:b){2,}+)", r"(?>a(b))*+", r"[()*+]\)*+(a)*"]
    assert list(map(has_unsafe_group, patterns)) == [True, True, False, False]
