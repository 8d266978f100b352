"""Content for a small bakery's site, and requests that change it."""

import hashlib
import json

COUNTER = {
    "id": "counter",
    "label": "Visitor counter",
    "slot": "head",
    "code": "window.counted = 1;",
    "enabled": True,
}
ROUND = {"id": "round", "name": "Round", "targetKind": "hero", "style": {"borderRadius": 4}}
DECORATIONS = {"codeSnippets": [COUNTER], "styleClasses": [ROUND]}


def page(text):
    return f'<!doctype html><title>Bakery</title><body><p class="hero">{text}</p></body>'.encode()


def document(text, slug="/", kind="hero"):
    block = {"kind": "block", "id": "top", "blockKind": kind, "value": {"title": text}}
    home = {"id": "home", "value": {"slug": slug, "title": "Bakery"}, "children": [block]}
    return {"siteTitle": "Bakery", "document": {"version": 1, "pages": [home]}}


def replacing(old, **changes):
    """One entry of a patch. Its hash is worked out without the code under test."""
    canonical = json.dumps(old, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    sha256 = hashlib.sha256(canonical.encode()).hexdigest()
    return {"id": old["id"], "expectedSha256": sha256, "replacement": old | changes}


def patch_request(version, **members):
    """By default it switches the counter off."""
    return {
        **{name: version[name] for name in ("siteId", "organizationId", "workspaceId")},
        "expectedVersionId": version["id"],
        "idempotencyKey": "counter-off",
        "snippetPatches": [replacing(COUNTER, enabled=False)],
    } | members
