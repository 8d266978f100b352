"""Content for the tests, with only what each one is about spelled out."""

import json
from pathlib import Path

from gateway.render.content import parse_content
from gateway.render.decoration.page import Decoration
from gateway.render.document.site import render_document

SLOTS = ("head", "body-start", "body-end")


def example():
    return json.loads((Path(__file__).parents[2] / "examples" / "draft.json").read_bytes())


def snippet(code, slot="head", **members):
    return {"id": slot, "label": "A tag", "slot": slot, "code": code, "enabled": True} | members


def style_class(target="card", **style):
    return {"id": target, "name": "A look", "targetKind": target, "style": style}


def decoration(*snippets, styles=()):
    return Decoration(parse_content({"codeSnippets": [*snippets], "styleClasses": [*styles]}))


def block(kind, name="block", **value):
    return {"kind": "block", "id": name, "blockKind": kind, "value": value}


def page(slug, *children, **value):
    value = {"slug": slug, "title": "A page"} | value
    return {"kind": "page", "id": f"page {slug}", "value": value, "children": [*children]}


def document(*pages, **members):
    return {"document": {"version": 1, "pages": [*pages]}} | members


def files_of(content):
    return render_document(parse_content(content)).files
