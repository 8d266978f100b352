import subprocess

import httpx
import jsonschema
import pytest

from tests.support.api import fail_head_writes, manifest_of, operation
from tests.support.processes import SITEGATE
from tests.support.stores import nothing

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection,unsupported_method,ignored_auth"
)


def test_schemathesis_finds_no_server_error_and_no_mismatch(serve, tmp_path):
    server = serve("--open-registration")
    document = f"{server.url}/api/v1/openapi.json"
    assert httpx.get(document).json()["openapi"] == "3.1.0"
    token = (server.data / "token").read_text().strip()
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
    assert "Traceback" not in server.stderr


@pytest.mark.anyio
async def test_replies_that_generated_requests_seldom_reach_match_the_document(api, store):
    document = (await api.call("GET", "/openapi.json")).json()

    def check(reply, path="/sites/{slug}"):
        described = document["paths"][f"/api/v1{path}"][reply.request.method.lower()]
        schema = described["responses"][str(reply.status_code)]["content"]["application/json"]
        jsonschema.validate(reply.json(), schema["schema"] | {"components": document["components"]})
        return reply.json()

    stored = await api.call("POST", "/sites/docs/artifacts", manifest_of({"a": b""}))
    digest = check(stored, "/sites/{slug}/artifacts")["digest"]
    granted = await api.call("POST", f"/sites/docs/artifacts/{digest}/grants", {"page": 0})
    (grant,) = check(granted, "/sites/{slug}/artifacts/{digest}/grants")["grants"]
    check(await api.http.put(grant["href"]), "/grants/{grant}")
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
