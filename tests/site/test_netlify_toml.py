import pytest

from gateway.site.rules import Rules

CONFIG = b'''
[build]
publish = "dist"

[[redirects]]
from = "/a"
to = "/from-toml"

[[redirects]]
from = "old page"
to = "/news/:id"
status = 302
force = true
query = { post = ":id" }
conditions = { Language = ["de", "fr"] }

[[headers]]
for = "*"
[headers.values]
X-Frame-Options = "DENY"
Access-Control-Allow-Credentials = true
Link = ["</a.css>", "</b.css>"]
Content-Security-Policy = """
  default-src 'self';
  img-src *"""
'''


@pytest.mark.parametrize("config", [CONFIG, b"\xef\xbb\xbf" + CONFIG.replace(b"\n", b"\r\n")])
def test_its_rules_come_after_those_of_the_other_files(config):
    files = {"_redirects": b"/a /first", "_headers": b"/*\n X-Frame-Options: SAMEORIGIN"}
    rules = Rules(files | {"netlify.toml": config})
    assert (rules.faults, rules.warnings) == ([], [])
    assert rules.action("a", file_exists=False).file_path == "first"
    action = rules.action("old page", file_exists=True, query=b"post=7", accept_language=b"fr")
    assert (action.status, action.file_path) == (302, "news/7")
    assert rules.header_changes("a/b") == {
        b"x-frame-options": b"DENY",
        b"access-control-allow-credentials": b"true",
        b"link": b"</a.css>, </b.css>",
        b"content-security-policy": b"default-src 'self'; img-src *",
    }


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[[redirects]", "not TOML"),
        ("a = " + "[" * 5000, "not TOML"),
        ("redirects = 1", "must be a table"),
        ("[[redirects]]\nto = '/b'", "number 1: it needs `from`"),
        ("[[redirects]]\nfrom = '/a'", "number 1 ('/a'): a rule is"),
        ("redirects = [{from = '/a', to = '/b', query = 'x'}]", "`query` must be a table"),
        ("redirects = [{from = '/a', to = '/b', conditions = {Role = ['x']}}]", "'Role'"),
        ("redirects = [{from = '/a', to = 'https://x.example', status = 200}]", "proxied"),
        ("[[headers]]\nvalues = {A = '1'}", "it needs `for`"),
        ("headers = [{for = '/*', values = {Basic-Auth = 'me:hunter2'}}]", "Basic-Auth"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named(text, reason):
    (fault,) = map(str, Rules({"netlify.toml": text.encode()}).faults)
    assert fault.startswith("netlify.toml")
    assert reason in fault
    assert "hunter2" not in fault
