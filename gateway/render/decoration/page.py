"""Puts snippets and style classes into a page, and keeps every other byte of it."""

import json
import re
from operator import itemgetter
from typing import NamedTuple, get_args

from gateway.render import css
from gateway.render.content import Content, Snippet
from gateway.render.errors import Finding, Issue
from gateway.render.markup import EVERYTHING, UNCLOSED, Outline, Slot, is_utf16, proves_ownership
from gateway.render.templates import SNIPPET_POLICY, allowing_style

_SCRIPT_TAG = re.compile(r"(</?)(s)(?=cript)", re.IGNORECASE | re.ASCII)
_ESCAPED_BACKSLASH_OR_NON_ASCII = re.compile(r"\\\\|\\?([^\x00-\x7f])")


class _Addition(NamedTuple):
    slot: Slot
    utf8: bytes
    ascii: bytes
    snippet_id: str | None  # None for the style classes.


class _Edit(NamedTuple):
    start: int
    end: int
    replacement: bytes


class Decoration:
    def __init__(self, content: Content) -> None:
        rules = [css.rule(f".{each.target_kind}", each.style) for each in content.style_classes]
        self._style = "\n".join(rules)
        style = f"<style>{self._style}</style>".encode()
        self._additions = [_Addition("head", style, style, None)] if rules else []
        self._faults: list[Issue] = []
        for snippet in (each for each in content.code_snippets if each.enabled):
            markup = _markup_of(snippet)
            if any(token.name == UNCLOSED for token in EVERYTHING.tokens(markup)):
                detail = f"The snippet {snippet.id!r} leaves a tag, a comment or an element open."
                self._faults.append(Finding.SNIPPET_NOT_PLACED.issue(detail))
            else:
                addition = _Addition(snippet.slot, markup, _in_ascii(markup), snippet.id)
                self._additions.append(addition)

    @property
    def is_empty(self) -> bool:
        return not (self._additions or self._faults)

    def apply(self, path: str, page: bytes, *, own: bool) -> tuple[bytes, list[Issue]]:
        """Returns the decorated page and its issues. Only our `own` pages get a wider policy."""
        issues = [*self._faults]
        if not self._additions or proves_ownership(path):
            return page, issues
        if is_utf16(page):
            reason = "it is UTF-16: save it as UTF-8"
            return page, issues + [_unplaced(each, path, reason) for each in self._additions]
        outline = Outline(path, page)
        if reason := _reason_to_leave(path, outline):
            return page, [*issues, Finding.PAGE_NOT_DECORATED.issue(f"{path} {reason}.")]

        edits = []
        if (meta := outline.policy) and own:
            edits.append(self._widened(page, meta.attributes()[b"content"], meta.start))
        elif meta:
            detail = f"{path} has a Content-Security-Policy, which must allow what is added."
            issues.append(Finding.PAGE_HAS_POLICY.issue(detail))
        edits += self._insertions(path, outline, issues)
        return _edited(page, edits), issues

    def _insertions(self, path: str, outline: Outline, issues: list[Issue]) -> list[_Edit]:
        edits = []
        # Without the tag, a script ahead of the first content would still be in the head.
        body_tag = b"" if outline.has_body_tag else b"<body>"
        for slot in get_args(Slot):
            if not (additions := [each for each in self._additions if each.slot == slot]):
                continue
            if (offset := outline.offset_of(slot)) is None:
                reason = "it has frames" if outline.has_frames else "it leaves something unclosed"
                issues += (_unplaced(each, path, reason) for each in additions)
                continue
            markup = [each.utf8 if outline.declares_utf8 else each.ascii for each in additions]
            if slot != "head" and offset == outline.offset_of("body-start"):
                markup.insert(0, body_tag)
                body_tag = b""
            edits.append(_Edit(offset, offset, b"".join(markup)))
        return edits

    def _widened(self, page: bytes, policy: bytes, after: int) -> _Edit:
        has_code = any(each.snippet_id for each in self._additions)
        wider = SNIPPET_POLICY if has_code else allowing_style(policy.decode(), self._style)
        start = page.index(policy, after)
        return _Edit(start, start + len(policy), wider.encode())


def _reason_to_leave(path: str, outline: Outline) -> str:
    if path.lower().endswith(".xhtml"):
        return "is XHTML, where one stray < or & in a snippet would blank the page"
    if outline.is_fragment:
        return "looks like a part of a page. If it is a whole one, start it with <!doctype html>"
    return ""


def _unplaced(addition: _Addition, path: str, reason: str) -> Issue:
    if addition.snippet_id is None:
        return Finding.PAGE_NOT_DECORATED.issue(f"{path} has no place for styles: {reason}.")
    return Finding.SNIPPET_NOT_PLACED.issue(
        f"{path} has no {addition.slot} slot for the snippet {addition.snippet_id!r}: {reason}."
    )


def _edited(page: bytes, edits: list[_Edit]) -> bytes:
    parts, position = [], 0
    for start, end, replacement in sorted(edits, key=itemgetter(0)):
        parts += [page[position:start], replacement]
        position = end
    return b"".join([*parts, page[position:]])


def _markup_of(snippet: Snippet) -> bytes:
    """Returns the snippet as HTML in UTF-8. Bare code is put into a <script>."""
    code = snippet.code.removeprefix("\ufeff")
    if code.lstrip().startswith("<"):
        return code.encode()
    # `\u0073` is an `s` in a string, a pattern and a name alike, and no tag to the HTML parser.
    code = _SCRIPT_TAG.sub(lambda tag: f"{tag[1]}\\u{ord(tag[2]):04x}", code)
    return f"<script>{code}</script>".encode()


def _in_ascii(markup: bytes) -> bytes:
    """Escapes markup for a page in any encoding. Scripts and styles have their own escapes."""
    edits = [
        _Edit(text.start, text.stop, escaped(markup[text].decode()).encode())
        for name, _, _, _, text in EVERYTHING.tokens(markup)
        if (escaped := {b"script": _escaped_script, b"style": css.escaped}.get(name))
    ]
    return _edited(markup, edits).decode().encode("ascii", "xmlcharrefreplace")


def _escaped_script(code: str) -> str:
    return _ESCAPED_BACKSLASH_OR_NON_ASCII.sub(
        lambda found: json.dumps(found[1]).strip('"') if found[1] else found[0], code
    )
