import subprocess

import httpx

from tests.support.processes import SITEGATE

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
