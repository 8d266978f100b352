import json

import pytest

from gateway.client.addresses import working_address
from gateway.client.walk import Folder, FolderRules
from tests.support.processes import sitegate
from tests.support.sites import write_folder

SHARED, OWN = "https://example.com/p/abcd1234/app/", "https://app--abcd1234.example.net/"
NEEDS_ROOT = {"index.html": b'<script type="module"\n src="/assets/a.js"></script>'}


@pytest.mark.parametrize(
    ("files", "address"),
    [
        (NEEDS_ROOT, OWN),
        ({"index.html": b"<meta http-equiv=refresh>", "en/index.html": b"<A HREF=/>"}, OWN),
        ({"index.html": b'<a href="a/"><img src="//cdn.example/a.png">'}, SHARED),
        ({"index.html": b'<code>&lt;a href="/a"&gt;</code>'}, SHARED),
        ({"index.html": b'<a href="/p/abcd1234/app"><img src="/p/abcd1234/app/a.png">'}, SHARED),
        ({"index.html": b'<a href="a/"><a href="b/"><a href="/license">'}, SHARED),
        ({"index.html": b'<a href="a/"><a href="b/"><link href="/a.css">'}, OWN),
        ({"index.html": b"", "404.html": b'<a href="/">'}, SHARED),
    ],
)
def test_the_address_is_the_one_at_which_the_links_work(tmp_path, capsys, files, address):
    folder = Folder(write_folder(tmp_path, files), FolderRules())
    assert working_address(folder, SHARED, OWN) == address
    assert (OWN if address == SHARED else SHARED) in capsys.readouterr().err


def test_without_a_site_domain_the_note_says_how_to_set_one(tmp_path, capsys):
    folder = Folder(write_folder(tmp_path, NEEDS_ROOT), FolderRules())
    assert working_address(folder, SHARED, None) == SHARED
    assert "--site-domain sites.example.com" in capsys.readouterr().err


def test_the_command_prints_that_address_and_its_json_has_both(serve, tmp_path):
    server = serve()
    command = ("publish", write_folder(tmp_path / "app", NEEDS_ROOT), "--data", server.data)
    receipt = json.loads(sitegate(*command, "--json").stdout)
    assert receipt["site"]["url"].startswith(f"{server.url}/p/")
    assert receipt["ownUrl"].startswith("http://app--")
    assert sitegate(*command).stdout == f"{receipt['ownUrl']}\n"
