"""`protect` and `domain`, as a user runs them beside a server."""

import httpx

from tests.support.processes import sitegate
from tests.support.sites import write_folder
from tests.support.stores import files_with


def test_a_site_is_private_from_its_start_and_gets_a_domain(serve, tmp_path):
    server = serve(data=tmp_path / ".sitegate")
    folder = write_folder(tmp_path / "docs", {"index.html": b"home"})

    def run(*arguments, stdin=""):
        return sitegate(*arguments, cwd=tmp_path, stdin=stdin)

    def refusal(*arguments):
        done = run(*arguments)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        return done.stderr

    def status(host, **options):
        return httpx.get(server.url, headers={"host": host}, verify=False, **options).status_code

    assert "--password-stdin" in refusal("protect", "docs")
    done = run("protect", "docs", "--password-stdin", stdin="\ufeffopen sesame\r\n")
    assert "Nothing is live at 'docs'" in done.stderr
    site = run("publish", folder).stdout.partition("/p/")[2].strip("/\n")
    assert files_with(server.data, "open sesame") == []
    assert f"{site} has a password" in refusal("layout", "worker")

    assert "'https://a.test'" in refusal("domain", "add", "https://a.test", site)
    assert f"{site}x" in refusal("domain", "add", "a.test", site + "x")
    assert run("domain", "add", "A.test.", site).returncode == 0
    assert run("domain", "list").stdout.split() == ["HOST", "SITE", "a.test", site]
    assert (status("a.test"), status("a.test", auth=("", "open sesame"))) == (401, 200)
    assert run("protect", "docs", "--off").returncode == 0
    assert status("a.test") == 200
    assert run("domain", "remove", "a.test").returncode == 0
    assert status("a.test") == 404
