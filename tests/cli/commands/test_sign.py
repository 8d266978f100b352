import httpx
import pytest

from tests.support.processes import sitegate


def test_signed_urls_work_with_no_set_up_beside_the_server(serve, tmp_path):
    serve(data=tmp_path / ".sitegate")
    (tmp_path / "body").write_bytes(b"hello")

    def sign(*arguments):
        return sitegate("sign", *arguments, cwd=tmp_path).stdout.strip()

    create = sign("put", "sites/a b", "--file", "body", "--if-absent")
    assert httpx.put(create, content=b"HELLO").status_code == 400
    identity = httpx.put(create, content=b"hello").headers["x-object-etag"]
    replace = sign("PUT", "sites/a b", "--file", "body", "--if-match", identity)
    assert httpx.put(replace, content=b"hello").status_code == 200
    assert httpx.get(sign("GET", "sites/a b")).content == b"hello"
    assert httpx.get(sign("LIST", "sites/")).json()["keys"] == ["sites/a b"]


def test_a_folders_secret_is_not_used_for_another_url(serve):
    env = {"SITEGATE_URL": "http://127.0.0.1:1"}
    done = sitegate("sign", "GET", "q/a", "--data", serve().data, env=env)
    assert (done.returncode, done.stdout) == (1, "")
    assert "set OBJECT_PROXY_SECRET" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["GET", "nowhere/a"], "invalid_key"),
        (["PUT", "q/a"], "--file or --max"),
        (
            ["PUT", "sites/a", "--max", "1"],
            "--if-absent, or --if-match if it is a record that changes",
        ),
        (["PUT", "q/a", "--file", "absent"], "absent: No such file"),
        (["DELETE", "q/a/"], "one at a time"),
    ],
)
def test_a_url_that_would_be_refused_is_not_printed(tmp_path, arguments, cause):
    done = sitegate("sign", *arguments, env={"OBJECT_PROXY_SECRET": "s" * 32}, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
