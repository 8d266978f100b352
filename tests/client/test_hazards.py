"""Credentials, server code and Git LFS pointers stop a publication. Their look-alikes do not."""

import json

import pytest

from gateway.client.walk import Folder, FolderOptions
from gateway.errors import PublishError
from tests.support.processes import Terminal, sitegate
from tests.support.sites import write_folder


def pem(label):
    return f"-----BEGIN {label}-----\n{'QUJD' * 16}\n-----END {label}-----\n".encode()


def as_json(**members):
    return json.dumps(members, indent=2).encode()


KEY, CERTIFICATE = pem("PRIVATE KEY"), pem("CERTIFICATE")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
ACCOUNT = as_json(type="service_account", project_id="p", private_key=KEY.decode())

TEXT_HAZARDS = {
    "prod.env": b"# Production\n\nexport TOKEN=1\n",
    "config/ENV.local": b"TOKEN = 1",
    "env.test": b"TOKEN=1",
    "key.pem": KEY,
    "deploy_key": b"# For the web server\n\n" + KEY,
    "signing.jwk": as_json(kty="RSA", key_ops=["sign"], n="A" * 342, e="AQAB", d="B" * 342),
    "both.pem": b"Certificate:\n  Data:\n" + CERTIFICATE + pem("EC PRIVATE KEY"),
    "both.txt": CERTIFICATE + pem("RSA PRIVATE KEY"),
    "exported.txt": b"Bag Attributes\n  localKeyID: 01\n" + pem("ENCRYPTED PRIVATE KEY"),
    "id_ed25519": pem("OPENSSH PRIVATE KEY"),
    "me.asc": pem("PGP PRIVATE KEY BLOCK"),
    "me.ppk": b"PuTTY-User-Key-File-3: ssh-ed25519\n",
    "age.txt": b"# created: 2024\n# public key: age1\nAGE-SECRET-KEY-1ABC\n",
    "office.ovpn": b"client\n<key>\n" + KEY,
    "app-1234.json": ACCOUNT,
    "sorted.json": as_json(auth_uri="https://a.example", client_id="1", private_key=KEY.decode()),
    "oauth.json": as_json(web={"client_id": "1", "client_secret": "GOCSPX-abc"}),
    "user.json": as_json(client_id="1", refresh_token="2", type="authorized_user"),
    "me_accessKeys.csv": b"Access key ID,Secret access key\nAKIA1,abc\n",
    "aws/credentials": b"[default]\naws_secret_access_key = abc\n",
    "kubeconfig": b"users:\n- user:\n    client-key-data: abc\n",
    "terraform.tfstate.backup": as_json(version=4),
    "AUTH": b"me:hunter2\n",
    "admin/htpasswd": b"# Staff\nme:$apr1$abc\n",
    "_worker.js": b"export default {}",
    "_worker.js.map": as_json(version=3, sourcesContent=["export default {}"]),
    "functions/api/a.js": b"import a from 'a'\nexport async function onRequestGet() {}",
    "contact.PHP": b"<h1>Contact</h1><?php $password = 1; ?>",
    "a.png": POINTER,
    "page.html": POINTER,
}
BINARY_HAZARDS = {
    "windows.env": "TOKEN=1".encode("utf-16"),
    "windows.pem": pem("RSA PRIVATE KEY").decode().encode("utf-16"),
    "site.pfx": b"\x30\x82\x09\x01\x02\x01\x03\x30\x82",
    "key.der": b"\x30\x2e\x02\x01\x00\x30\x05",
    "release.jks": b"\xfe\xed\xfe\xed\0\0\0\2",
}
ORDINARY = {
    "keys.html": b"<pre>\n" + KEY + POINTER + ACCOUNT,
    "ssl.rst.txt": b"A key looks like this:\n\n" + KEY,
    "parser.js": b"const key = `" + KEY + b"`",
    "search.json": as_json(title="Keys", text=ACCOUNT.decode()),
    "en.json": as_json(private_key="Private key", client_secret="Client secret"),
    "public.jwk": as_json(kty="RSA", n="A" * 342, e="AQAB"),
    "icon.json": as_json(name="kty", d="M0 0h24v24H0z"),
    "guide.md": b"# Keys\n\nOne looks like this:\n\n" + KEY,
    "chain.pem": CERTIFICATE + pem("PUBLIC KEY"),
    "ca.der": b"\x30\x82\x03\x01\x30\x82\x02\x01",
    "release.key": pem("PGP PUBLIC KEY BLOCK"),
    "talk.key": b"PK\x03\x04",
    "studio.env": b"\x86\x16\x87\x96\xf6\xd6\x96\x36{}\nA=1",
    "example.env": b"TOKEN=",
    "env.js": b"API='/api'",
    "hosts.local": b"a=1",
    "docs/auth": b"<!doctype html>a:b",
    "docs/credentials": b"<pre>\naws_secret_access_key = abc",
    "js/_worker.js": b"onmessage = () => {}",
    "functions/search.js": b"export function search() {}",
    "mirrored.php": b"<h1>&lt;?php</h1>",
    "empty.pem": b"",
}


def published(root, files, **rules):
    return sorted(Folder(write_folder(root, files), FolderOptions(**rules)).hash().by_path())


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", TEXT_HAZARDS | BINARY_HAZARDS)
def test_a_hazard_is_refused_unless_it_is_named(tmp_path, name, windows):
    body = (TEXT_HAZARDS | BINARY_HAZARDS)[name]
    if windows and name in TEXT_HAZARDS:
        body = b"\xef\xbb\xbf" + body.replace(b"\n", b"\r\n")
    with pytest.raises(PublishError, match=f"'{name}': "):
        published(tmp_path, {name: body}, include_hidden=["*", "**/*.*"])
    assert published(tmp_path, {}, include_hidden=[name]) == [name]


def test_what_only_resembles_a_hazard_is_published(tmp_path):
    assert published(tmp_path, ORDINARY) == sorted(ORDINARY)


def test_one_message_names_them_all_and_shows_no_content(tmp_path):
    files = {"_worker.js/a.js": b"", "_worker.js/b/c.js": b"", "AUTH": b"me:hunter2"}
    with pytest.raises(PublishError) as refusal:
        published(tmp_path, files | {"a.png": POINTER})
    assert str(refusal.value).splitlines()[1:5] == [
        "  'AUTH': passwords",
        "  '_worker.js': server code",
        "  'a.png': a Git LFS pointer",
        "Run `git lfs pull` to replace each pointer with its file, and build again.",
    ]
    named = published(tmp_path, {}, include_hidden=["_worker.js"], exclude=["auth", "*.png"])
    assert named == ["_worker.js/a.js", "_worker.js/b/c.js"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    "arguments", [(), ("--preview", "next"), ("--dry-run",), ("--markdown", "--dry-run")]
)
async def test_nothing_is_uploaded(tmp_path, gateway, api, arguments):
    files = {"index.html": b"SECRET", "index.md": b"SECRET [[key.pem]]", "key.pem": KEY}
    terminal = Terminal(write_folder(tmp_path / "site", files), gateway.url, api.token)
    done = await terminal.publish(*arguments)
    assert (done.returncode, "'key.pem': a private key" in done.stderr) == (1, True)
    stored = (path for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert not any(b"SECRET" in path.read_bytes() for path in stored)


@pytest.mark.parametrize("arguments", [(), ("--watch",)])
def test_serve_does_not_start(tmp_path, arguments):
    site = write_folder(tmp_path / "site", {"index.html": b"", "key.pem": KEY})
    done = sitegate("serve", site, "--port", "0", "--data", tmp_path / "data", *arguments)
    assert (done.returncode, "'key.pem': a private key" in done.stderr) == (1, True)
    assert "Listening" not in done.stderr
