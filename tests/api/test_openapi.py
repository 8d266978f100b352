import subprocess

import httpx
import jsonschema
import pytest

from gateway.api.routes import ENDPOINTS
from tests.support import content
from tests.support.api import fail_head_writes, manifest_of, operation
from tests.support.processes import SITEGATE
from tests.support.stores import nothing

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection,unsupported_method,ignored_auth"
)
# Its own list of refusals lacks 413, which a generated body of several megabytes rightly gets.
# The routes below a site are aimed at one that has a version and a draft.
CONFIG = """
[checks.negative_data_rejection]
expected-statuses = [400, 401, 403, 404, 405, 406, 409, 413, 415, 422, 428, 429]

[[operations]]
include-path-regex = "/(versions|files|diff|draft|content|published-baseline)"
parameters = { "path.slug" = "docs", "path.versionId" = "1" }
"""


def test_schemathesis_finds_no_server_error_and_no_mismatch(serve, tmp_path):
    server = serve("--open-registration")
    document = f"{server.url}/api/v1/openapi.json"
    assert httpx.get(document).json()["openapi"] == "3.1.0"
    token = server.token()
    headers = {"authorization": f"Bearer {token}", "if-none-match": "*"}
    with httpx.Client(base_url=f"{server.url}/api/v1/sites/docs", headers=headers) as http:
        http.put("/draft", json={"draftContent": content.document("Hi") | content.DECORATIONS})
        http.post("/draft/publish", json={"operation": operation()}, timeout=60).raise_for_status()
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    options = {
        "--header": f"Authorization: Bearer {token}",
        "--checks": CHECKS,
        "--phases": "coverage,fuzzing",
        "--max-examples": 10,
        "--seed": 1,
        "--generation-database": "none",
        "--suppress-health-check": "all",
    }
    command = [SITEGATE.with_name("schemathesis"), "run", document]
    command += [f"{name}={value}" for name, value in options.items()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(ENDPOINTS) + 1}" in done.stdout  # and the route that redeems a grant
    assert "Traceback" not in server.stderr


@pytest.mark.anyio
async def test_replies_that_generated_requests_seldom_reach_match_the_document(api, store):
    document = (await api.call("GET", "/openapi.json")).json()

    def check(reply, path="/sites/{slug}"):
        described = document["paths"][f"/api/v1{path}"][reply.request.method.lower()]
        status = str(reply.status_code) if reply.is_success else "4XX"
        schema = described["responses"][status]["content"]["application/json"]
        jsonschema.validate(reply.json(), schema["schema"] | {"components": document["components"]})
        return reply.json()

    stored = await api.call("POST", "/sites/docs/artifacts", manifest_of({"a": b"a"}))
    plan = check(stored, "/sites/{slug}/artifacts")
    digest, (grant,) = plan["digest"], plan["packs"]
    check(await api.http.put(grant["href"], content=b"a"), "/grants/{grant}")
    check(await api.put({"operation": operation(), "artifact": digest, "title": "A"}))
    check(await api.get())
    check(await api.call("GET", "/sites"), "/sites")
    request, store.before = {"operation": operation(1), "artifact": digest}, fail_head_writes
    await api.put(request)
    store.before = nothing
    check(await api.get(operation=request["operation"]["id"]))
    check(await api.put(request))
    check(await api.get(operation=request["operation"]["id"]))
    check(await api.get(operation=check(await api.delete(2))["operation"]["id"]))

    site, patch = "/sites/{slug}", "/sites/{slug}/published-baseline"
    check(await api.save_draft(content.document("Hi", kind="poll")), f"{site}/draft")
    assert check(await api.publish_draft(3), f"{site}/draft/publish")["qualityReport"]
    await api.save_draft(content.document("Hi") | content.DECORATIONS)
    check(await api.preview_draft(), f"{site}/draft/preview")
    base = check(await api.publish_draft(3), f"{site}/draft/publish")["version"]
    request = content.patch_request(base)
    check(await api.patch(request, "preview"), f"{patch}/preview")
    check(await api.patch(request), f"{patch}/patch")
    check(await api.patch(request | {"label": "Another"}), f"{patch}/patch")
    check(await api.call("GET", "/sites/docs/versions/5"), f"{site}/versions/{{versionId}}")
    check(await api.restore(1, 5), f"{site}/versions/{{versionId}}/restore")
    check(await api.preview("a", {"index.html": b"new"}), f"{site}/previews/{{name}}")
    check(await api.call("GET", "/sites/docs/previews"), f"{site}/previews")
    check(await api.call("GET", "/sites/docs/diff?old=a"), f"{site}/diff")
    check(await api.promote("a", 6), f"{site}/previews/{{name}}/promote")
    pieces = {"pieces": [{"path": "index.html"}]}
    check(await api.call("POST", "/sites/docs/files/read", pieces), f"{site}/files/read")
    revoked = await api.call("DELETE", f"/members/{(await api.member('sites:read')).id}")
    check(revoked, "/members/{memberId}")
