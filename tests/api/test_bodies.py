"""Any body gets a clean answer, and takes memory in proportion to its size."""

import json
import pkgutil
import random
import tracemalloc

import pytest

from gateway.api.routes import ENDPOINTS
from gateway.errors import Problem, PublishError
from gateway.publishing import renders as rendering
from gateway.render.errors import RenderError
from tests.support.api import MCP_HEADERS, manifest_of, operation, refusal
from tests.support.content import DECORATIONS, ROUND, document, page, patch_request, replacing

pytestmark = pytest.mark.anyio

EXAMPLES = 120


def unknown(count):
    return dict.fromkeys(map(str, range(count)), 0)


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def hello(icons):
    client = {"name": "a", "version": "1", "icons": [{}] * icons}
    return message("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)


def draft_of(**content):
    return {"draftContent": content}


PUBLISH, DRAFT = "PUT /sites/docs", "PUT /sites/docs/draft"
MANIFEST, MCP = "POST /sites/docs/artifacts", "POST /mcp"
COSTLY = {
    "unknown members": (PUBLISH, {"files": {f"{n}.md": unknown(8000) for n in range(60)}}),
    "fewer of them": (PUBLISH, {"files": {str(n) * 250: unknown(500) for n in range(16)}}),
    "under a long path": (PUBLISH, {"files": {"a" * 100_000: unknown(500)}}),
    "empty arrays": (PUBLISH, [[]] * 500_000),
    "snippets": ("PUT /sites/docs/content", {"codeSnippets": [{}] * 50, "x": [{}] * 99_000}),
    "blocks": (DRAFT, draft_of(document={"pages": [{"children": [{}] * 5000}] * 4})),
    "styles": (DRAFT, draft_of(styleClasses=[ROUND | {"style": unknown(8000)}] * 2)),
    "manifest": (MANIFEST, {"files": [[]] * 1_000_000}),
    "vault": ("POST /sites/docs/vaults", {"files": [{}] * 500_000}),
    "handshake": (MCP, hello(100_000)),
    "anonymous handshake": (MCP, hello(21_000)),
    "parameters": (MCP, message("tools/call", name="list_sites", arguments=unknown(8000))),
    "arguments": (
        MCP,
        message("tools/call", name="delete_site", arguments={"slug": "a"} | unknown(8000)),
    ),
}


@pytest.mark.parametrize("name", COSTLY)
async def test_a_refusal_takes_memory_in_proportion(api, name):
    route, body = COSTLY[name]
    content = json.dumps(body, separators=(",", ":")).encode()
    headers = MCP_HEADERS | ({"authorization": ""} if "anonymous" in name else {})
    if route == MCP:
        await api.mcp({"method": "ping"})  # which imports the SDK
    tracemalloc.start()
    try:
        reply = await api.call(*route.split(), headers=headers, content=content)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # With a token, a message is decoded up to a draft's 110,000 values before its method is known.
    decoded = 8 * 2**20 if name == "handshake" else 0
    assert peak < 3 * 2**20 + 4 * len(content) + decoded
    if "result" in reply.json():
        assert reply.json()["result"]["isError"]
    else:
        assert refusal(reply)[0] in (400, 401)
    assert len(reply.content) < 2000


async def test_a_refusal_of_a_shape_names_the_member(api):
    reply = await api.put({"operation": operation(), "files": dict.fromkeys(unknown(513), "")})
    assert refusal(reply) == (400, "BAD_FILES")
    assert "over 512 members in one object or array, in 'files'" in reply.text


async def test_punctuation_in_text_is_not_counted(api):
    content = {"x": [0] * 99_999, "y": '[{,\\"' * 100_000}
    assert refusal(await api.save_draft(content)) == (400, "BAD_CONTENT")
    content["x"].pop()
    assert (await api.save_draft(content)).json()["draftContent"] == content


async def test_a_long_path_in_a_manifest_is_not_repeated_back(api):
    reply = await api.call(*MANIFEST.split(), manifest_of({"a" * 100_000: b""}))
    assert (refusal(reply), len(reply.content) < 2000) == ((400, "BAD_FILES"), True)


ODD_TEXT = ["", "a", "/", "..", "\0", "\n", "\ud800", "\U0001f600", "e\u0301", "<", "a" * 3000]
ODD_VALUES = [None, True, 0, -1, 1, 0.5, 2**53, 10**400, 1e308, float("inf"), float("nan")]


def any_json(rng, depth=3):
    match rng.randrange(4 if depth else 2):
        case 0:
            return rng.choice(ODD_TEXT)
        case 1:
            return rng.choice(ODD_VALUES)
        case 2:
            return [any_json(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice(ODD_TEXT): any_json(rng, depth - 1) for _ in range(rng.randrange(3))}


def mutated(rng, value):
    """`value` with one part replaced, renamed, dropped or added, to reach the deep checks."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.05:
        return any_json(rng)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.8:
        value[key] = mutated(rng, value[key])
    elif isinstance(value, list):
        value[key : key + 1] = [value[key]] * rng.choice([0, 2])
    else:
        value[rng.choice(ODD_TEXT)] = value.pop(key) if rng.random() < 0.5 else any_json(rng)
    return value


def valid_body(name, live):
    release = {"operation": operation(live["versionNumber"]), "label": "A label"}
    selection = {"includes": ["a"], "filters": [{"kind": "equals", "path": "a", "value": 1}]}
    files = {"a.md": "a", "b.png": {"base64": "YQ=="}}
    patch = patch_request(live, styleClassPatches=[replacing(ROUND, name="New")])
    patch["idempotencyKey"] = release["operation"]["id"]
    return {
        "create_token": {"label": "a"},
        "publish_site": {"operation": release["operation"], "files": files, "title": "A"}
        | {"selection": selection | {"from": {"note": "a"}}, "keepAssets": ["*"]}
        | DECORATIONS,
        "publish_preview": {"files": files, "label": "A", "commit": "abc", "sequence": 1},
        "rehearse": {"artifact": "0" * 64, "expectedRevision": 1, "preview": "a"}
        | {"changes": {"files": manifest_of({"a": b""})["files"], "base": 1, "removed": [0]}},
        "promote_preview": release | {"allowNoIndex": True},
        "read_files": {"pieces": [{"path": "index.html", "start": 1, "length": 9}]},
        "protect_site": {"password": "open sesame"},
        "set_retention": {"last": 1, "days": 1},
        "collect_garbage": {"dryRun": True, "grace": 1},
        "purge_versions": {"versions": ["1"], "dryRun": True},
        "delete_site": {"operation": operation()},
        "restore_version": release,
        "rollback_site": release,
        "set_content": release | DECORATIONS,
        "save_draft": {"draftContent": document("Hi") | DECORATIONS | {"theme": {"radius": 1}}},
        "publish_draft": release,
        "preview_baseline_patch": patch,
        "patch_baseline": patch,
        "add_member": {"label": "a", "scopes": ["sites:read"]},
        "create_upload": {"bytes": 1},
        "declare_artifact": manifest_of({"a": b"", "b": b"b"}),
        "declare_vault": manifest_of({"a.md": b"", "b": b"b"}),
    }[name]


@pytest.fixture
def quick_renders(monkeypatch):
    """The renderer in this process, since starting one for each body would take minutes."""

    async def in_process(function, arguments):
        try:
            return pkgutil.resolve_name(function)(*arguments)
        except RenderError as error:
            raise PublishError(Problem.RENDER_FAILED, error.message, error.code) from None

    monkeypatch.setattr(rendering, "in_child", in_process)


@pytest.mark.usefixtures("quick_renders")
@pytest.mark.parametrize(
    "endpoint", [each for each in ENDPOINTS if each.body], ids=lambda each: each.handler.__name__
)
async def test_any_json_is_taken_or_cleanly_refused(api, endpoint, caplog):
    name = endpoint.handler.__name__
    rng, (digest, _) = random.Random(name), await api.grants(files := {"index.html": page("Hi")})
    await api.publish(files, **DECORATIONS)
    await api.save_draft({})
    await api.preview("a", files)
    path = endpoint.path.format(slug="docs", digest=digest, versionId=1, name="a")
    stale = True
    for _ in range(EXAMPLES):
        if stale:
            (live,), etag = await api.versions(limit=1), (await api.draft()).json()["etag"]
        body = valid_body(name, live)
        if endpoint.tool and rng.random() < 0.3:
            params = {"slug": "docs", "versionId": "1", "name": "a", "ifMatch": etag}
            names = {field.alias for field in endpoint.params.model_fields.values()}
            body = mutated(rng, {key: params[key] for key in sorted(names & params.keys())} | body)
            reply = await api.mcp(message("tools/call", name=endpoint.tool, arguments=body))
            answer = reply.json()
            assert answer.get("error", {}).get("code") not in (0, -32603), ascii(body)
            stale = not answer.get("result", {}).get("isError", True)
        else:
            content = json.dumps(body := mutated(rng, body))
            reply = await api.call(endpoint.method, path, None, {"if-match": etag}, content=content)
            stale = reply.is_success
            assert stale or reply.json()["error"], ascii(body)
        assert (reply.status_code < 500, caplog.text) == (True, ""), ascii(body)


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
async def test_any_json_is_a_message_or_cleanly_refused(api, version, caplog):
    rng = random.Random(version)
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    call = message("tools/call", name="get_addresses", arguments={"slug": "docs"}, _meta=meta)
    headers = {"mcp-protocol-version": version, "mcp-method": "tools/call"}
    headers |= MCP_HEADERS | {"mcp-name": "get_addresses"}
    assert not (await api.mcp(call, headers)).json()["result"]["isError"]
    for _ in range(2 * EXAMPLES):
        content = json.dumps(mutated(rng, rng.choice([call, hello(1)])))
        reply = await api.call("POST", "/mcp", None, headers, content=content)
        assert (reply.status_code < 500, "Traceback" in caplog.text) == (True, False), content
