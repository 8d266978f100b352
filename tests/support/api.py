"""The publication API as an outside client meets it: JSON over a real socket."""

import json
import time
import uuid
from hashlib import sha256

from gateway.publishing.access.tokens import Tokens, digest_of
from gateway.publishing.signed import SignedRecords
from gateway.site.artifact import PACK_BYTES
from tests.support.sites import new_site
from tests.support.stores import fail, put

CONTRACT = "hraness.wordcell.hosted-operation.v1"
MCP_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


def operation(expected=0):
    return {"contract": CONTRACT, "id": str(uuid.uuid4()), "expectedRevision": expected}


def manifest_of(files):
    entries = []
    for path, body in files.items():
        entries.append({"path": path, "size": len(body), "sha256": sha256(body).hexdigest()})
        if len(body) > PACK_BYTES:
            starts = range(0, len(body), PACK_BYTES)
            entries[-1]["parts"] = [sha256(body[at : at + PACK_BYTES]).hexdigest() for at in starts]
    return {"files": entries, "byPack": True}


def pack_body(pack, files):
    return b"".join(files[path][start : start + length] for path, start, length in pack["pieces"])


def refusal(reply):
    """The status and code of a reply, which must be in the error envelope."""
    body = reply.json()
    assert (body["ok"], reply.headers["cache-control"]) == (False, "no-store"), body
    assert body["error"].keys() == {"code", "message", "retryable"}
    return reply.status_code, body["error"]["code"]


async def fail_head_writes(method, key):
    if method == "write" and key.startswith("sites/"):
        await fail()


def counter_key(scope, name):
    return f"q/{scope}/{time.strftime('%Y%m%d', time.gmtime())}/{name}"


async def spend_quota(store, scope, name, amount):
    key = counter_key(scope, name)
    for balance in await store.keys(f"{key}.", 500):
        await store.delete(balance)
    await put(store, key, json.dumps({"n": amount, "d": key.split("/")[3]}).encode())


def site_of(gateway, publisher, slug="docs"):
    return new_site(gateway.storage, slug, publisher.owner)


async def served_files(gateway, publisher):
    """The live version's files, by path."""
    live = await (await site_of(gateway, publisher).request()).live()
    return {file.path: file for file in await live.files()}


def tokens_of(storage):
    return Tokens(SignedRecords(storage))


class Publisher:
    def __init__(self, http, token):
        self.http, self.token = http, token
        self.owner = digest_of(token)
        self.key8 = self.owner[:8]

    @classmethod
    async def new(cls, gateway, trusted=True):
        return cls(gateway.http, await tokens_of(gateway.storage).mint(trusted=trusted))

    async def call(self, method, path, body=None, headers=None, **options):
        headers = {"authorization": f"Bearer {self.token}"} | (headers or {})
        return await self.http.request(
            method, f"/api/v1{path}", json=body, headers=headers, timeout=60, **options
        )

    async def mcp(self, message, headers=None):
        """One JSON-RPC request, without the official client and its checks."""
        content = json.dumps({"jsonrpc": "2.0", "id": 1} | message)
        return await self.call("POST", "/mcp", None, MCP_HEADERS | (headers or {}), content=content)

    async def get(self, slug="docs", **query):
        return await self.call("GET", f"/sites/{slug}", params=query)

    async def put(self, body, slug="docs"):
        return await self.call("PUT", f"/sites/{slug}", body)

    async def delete(self, expected, slug="docs"):
        return await self.call("DELETE", f"/sites/{slug}", {"operation": operation(expected)})

    async def visit(self, path="", slug="docs"):
        return await self.http.get(f"/p/{self.key8}/{slug}/{path}")

    async def plan(self, files, kind="artifact", slug="docs", **options):
        """Sends a manifest, and returns the reply."""
        reply = await self.call("POST", f"/sites/{slug}/{kind}s", manifest_of(files) | options)
        return reply.raise_for_status().json()

    async def grants(self, files, kind="artifact", slug="docs"):
        """Sends a manifest. Returns its digest, and where each wanted file's pack is to be PUT."""
        plan = await self.plan(files, kind, slug)
        hrefs = {piece[0]: pack["href"] for pack in plan["packs"] for piece in pack["pieces"]}
        return plan["digest"], hrefs

    async def send_packs(self, files, kind="artifact", slug="docs", **options):
        """Uploads a folder. Returns the reply to its manifest."""
        plan = await self.plan(files, kind, slug, **options)
        for pack in plan["packs"]:
            reply = await self.http.put(pack["href"], content=pack_body(pack, files))
            assert reply.is_success or refusal(reply)[1] == "ALREADY_UPLOADED", reply.text
        return plan

    async def staged(self, files, expected=0, kind="artifact", slug="docs", **options):
        """Uploads a folder. Returns the request that would commit it."""
        digest = (await self.send_packs(files, kind, slug, **options))["digest"]
        return {"operation": operation(expected), kind: digest}

    async def publish(
        self, files, expected=0, kind="artifact", slug="docs", fresh=False, **members
    ):
        request = await self.staged(files, expected, kind, slug, fresh=fresh)
        return await self.put(request | members, slug)

    async def preview(self, name, files, kind="artifact", **members):
        request = {kind: (await self.send_packs(files, kind))["digest"]} | members
        return await self.call("PUT", f"/sites/docs/previews/{name}", request)

    async def previews(self):
        reply = (await self.call("GET", "/sites/docs/previews")).raise_for_status()
        return {preview["name"]: preview for preview in reply.json()["previews"]}

    async def promote(self, name, expected, **members):
        request = {"operation": operation(expected)} | members
        return await self.call("POST", f"/sites/docs/previews/{name}/promote", request)

    async def versions(self, **query):
        reply = await self.call("GET", "/sites/docs/versions", params=query)
        return reply.raise_for_status().json()["versions"]

    async def version(self, name):
        return (await self.call("GET", f"/sites/docs/versions/{name}")).json()

    async def restore(self, name, expected):
        request = {"operation": operation(expected)}
        return await self.call("POST", f"/sites/docs/versions/{name}/restore", request)

    async def set_content(self, expected, **lists):
        request = {"operation": operation(expected)} | lists
        return await self.call("PUT", "/sites/docs/content", request)

    async def draft(self):
        return await self.call("GET", "/sites/docs/draft")

    async def save_draft(self, content, condition=None):
        if condition is None:
            etag = (await self.draft()).headers.get("x-object-etag")
            condition = {"if-match": etag} if etag else {"if-none-match": "*"}
        return await self.call("PUT", "/sites/docs/draft", {"draftContent": content}, condition)

    async def preview_draft(self):
        return await self.call("POST", "/sites/docs/draft/preview")

    async def publish_draft(self, expected=0, request=None):
        request = request or {"operation": operation(expected)}
        return await self.call("POST", "/sites/docs/draft/publish", request)

    async def patch(self, request, action="patch", slug="docs"):
        return await self.call("POST", f"/sites/{slug}/published-baseline/{action}", request)

    async def member(self, *scopes, **members):
        request = {"label": "colleague", "scopes": scopes} | members
        added = await self.call("POST", "/members", request)
        member = Publisher(self.http, added.json()["token"])
        member.id, member.key8 = added.json()["member"]["id"], self.key8
        return member

    async def upload(self, body):
        granted = (await self.call("POST", "/uploads", {"bytes": len(body)})).json()
        (await self.http.put(granted["url"], content=body)).raise_for_status()
        return granted
