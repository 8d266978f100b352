"""The publication API as an outside client meets it: JSON over a real socket."""

import hashlib
import json
import time
import uuid

from gateway.publishing.access.tokens import Tokens, digest_of
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import Versions
from gateway.publishing.files.packs import Packs
from gateway.publishing.namespace import Namespace
from gateway.site.artifact import PACK_BYTES
from tests.support.stores import fail, put

CONTRACT = "hraness.wordcell.hosted-operation.v1"
MCP_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


def operation(expected=0):
    return {"contract": CONTRACT, "id": str(uuid.uuid4()), "expectedRevision": expected}


def manifest_of(files):
    return {
        "files": [
            {"path": path, "size": len(body), "sha256": hashlib.sha256(body).hexdigest()}
            for path, body in files.items()
        ]
    }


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
    return Site(Namespace(gateway.storage, publisher.owner), slug)


async def served_files(gateway, publisher):
    """The live version's files, by path."""
    site = site_of(gateway, publisher)
    live = await Versions(site).of((await site.state()).head)
    files = await Packs(gateway.storage, site.address).files(live.index.tree("served"))
    return {file.path: file for file in files}


class Publisher:
    def __init__(self, http, token):
        self.http, self.token = http, token
        self.owner = digest_of(token)
        self.key8 = self.owner[:8]

    @classmethod
    async def new(cls, gateway, trusted=True):
        return cls(gateway.http, await Tokens(gateway.storage).mint(trusted=trusted))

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

    async def grants(self, files, kind="artifact", slug="docs"):
        """Send a manifest. Returns its digest, and where to PUT each file that is wanted."""
        route = f"/sites/{slug}/{kind}s"
        stored, hrefs = (await self.call("POST", route, manifest_of(files))).json(), {}
        for page in range(stored["pages"]):
            reply = await self.call("POST", f"{route}/{stored['digest']}/grants", {"page": page})
            hrefs |= {grant["path"]: grant["href"] for grant in reply.json()["grants"]}
        return stored["digest"], hrefs

    async def staged(self, files, expected=0, kind="artifact", slug="docs"):
        """Upload a folder. Returns the request that would commit it."""
        digest, hrefs = await self.grants(files, kind, slug)
        for path, href in hrefs.items():
            (await self.http.put(href, content=files[path])).raise_for_status()
        return {"operation": operation(expected), kind: digest}

    async def publish(self, files, expected=0, kind="artifact", slug="docs", **members):
        return await self.put(await self.staged(files, expected, kind, slug) | members, slug)

    async def send_packs(self, files, kind="artifact", **options):
        """Upload a folder as the command does. Returns the reply to its manifest."""
        manifest = manifest_of(files) | {"byPack": True} | options
        for entry in (entry for entry in manifest["files"] if entry["size"] > PACK_BYTES):
            body, starts = files[entry["path"]], range(0, entry["size"], PACK_BYTES)
            entry["parts"] = [
                hashlib.sha256(body[at : at + PACK_BYTES]).hexdigest() for at in starts
            ]
        reply = (await self.call("POST", f"/sites/docs/{kind}s", manifest)).raise_for_status()
        for pack in reply.json()["packs"]:
            (await self.http.put(pack["href"], content=pack_body(pack, files))).raise_for_status()
        return reply.json()

    async def publish_by_pack(self, files, expected=0, kind="artifact", fresh=False, **members):
        digest = (await self.send_packs(files, kind, fresh=fresh))["digest"]
        return await self.put({"operation": operation(expected), kind: digest} | members)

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
