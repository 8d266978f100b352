from urllib.parse import unquote, urljoin, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.site.rules import Rules
from gateway.site.rules.syntax import Pattern, PatternIndex

ROOT = "/p/abcd1234/docs/"


def rules_of(text):
    rules = Rules({"_redirects": text.encode()})
    assert rules.faults == []
    return rules


def outcome(rules, path, *, root="/", query="", file_exists=False):
    rule = rules.action(path[1:], file_exists=file_exists)
    return rule and f"{rule.status} {rule.target.location(root, query)}"


@pytest.mark.parametrize(
    ("line", "path", "expected"),
    [
        ("/a /b", "/a/", "301 /b"),
        ("/a/ /b/ 302 # a comment", "/a", "302 /b/"),
        ("/a /b", "/a/c", None),
        ("/ /en/ 307", "/", "307 /en/"),
        ("/news/:year/:id /:id/:year 308", "/news/2026/x y", "308 /x%20y/2026"),
        ("/news/:id /n?id=:id#top", "/news/a&b", "301 /n?id=a%26b#top"),
        ("/old/* /new/:splat", "/old/a/b/", "301 /new/a/b/"),
        ("/old/* /new/:splat", "/old", "301 /new/"),
        ("/old/* /new/:splat", "/older", None),
        ("/v* /w:splat", "/v2/a", "301 /w2/a"),
        ("/old/* /:splat/x", "/old/", "301 /x"),
        ("/a* /:splat/other", "/a..", None),
        ("/caf%C3%A9 /thé", "/cafe\u0301", "301 /th%C3%A9"),
        (
            "/w/* https://x.example:8/Special:Page/:splat",
            "/w/@a",
            "301 https://x.example:8/Special:Page/@a",
        ),
        ("/* /index.html 200", "/a/b", "200 /index.html"),
        ("/* index.html 200", "/a", "200 /index.html"),
        ("/* ./index.html 200", "/a", "200 /index.html"),
        ("/blog/:year/* /blog/:splat", "/blog/2020/hello/", "301 /blog/hello/"),
        ("/:lang/* /:splat", "/en/about", "301 /about"),
        ("/a/:id/* /a/:id/v2/:splat", "/a/7/b", "301 /a/7/v2/b"),
        ("/a/:id/* /a/:id/v2/:splat", "/a/7/v2/b", None),
        ("/a/:id /a/:id-post", "/a/7", "301 /a/7-post"),
        ("/a /gone.html 410", "/a", "410 /gone.html"),
    ],
)
def test_one_rule(line, path, expected):
    assert outcome(rules_of(line), path) == expected


def test_the_first_match_wins_and_a_file_beats_it_unless_it_is_forced():
    rules = rules_of("/a/:x /1\n/a/b /2 301!\n/c /3 301!")
    assert outcome(rules, "/a/b") == "301 /1"
    assert outcome(rules, "/a/b", file_exists=True) is None
    assert outcome(rules, "/c", file_exists=True) == "301 /3"


def test_a_local_target_is_under_the_root_and_keeps_the_visitors_query():
    rules = rules_of("/a /b?x=1#f\n/c https://x.example")
    assert outcome(rules, "/a", root=ROOT, query="y=2") == f"301 {ROOT}b?x=1&y=2#f"
    assert outcome(rules, "/c", root=ROOT, query="y=2") == "301 https://x.example?y=2"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("/a", "from to"),
        ("a /b", "starts with /"),
        ("https://old.example/* /b", "without a host"),
        ("/a b", "must be an http"),
        ("/a //host.example", "must be an http"),
        ("/a javascript:alert(1)", "must be an http"),
        ("/a/:x https://:x.example/", "must be an http"),
        ("/* https://x.example:splat", "must be an http"),
        ("/a /../b", "must be an http"),
        ("/a /b 418", "'418' is not one of"),
        ("/a /b 302 Country=nz", "conditions"),
        ("/a id=:id /b/:id", "conditions"),
        ("/a?x=1 /b", "no query"),
        ("/api/* https://x.example/:splat 200", "nothing is proxied"),
        ("/*/a /b", "one *"),
        ("/*.html /b", "must come last"),
        ("/:a/:a /b", "name of its own"),
        ("/a /b/:splat", "captures no :splat"),
        ("/a /b\x0b", "control character"),
    ],
)
def test_a_bad_line_is_named_and_the_others_still_work(line, reason):
    rules = Rules({"_redirects": f"# rules\r\n\r\n{line}\r\n/good /b".encode()})
    (fault,) = rules.faults
    assert fault.startswith("_redirects, line 3: ")
    assert reason in fault
    assert outcome(rules, "/good") == "301 /b"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b" ", b"\t"),
        lambda text: text.replace(b"\n", b"  \n\n \n"),
        lambda text: text.rstrip(),
    ],
)
def test_files_as_people_save_them_mean_the_same(saved):
    files = {"_redirects": b"/a /b 302\n/c /d 308\n", "_headers": b"/*\n  A: 1\n/c\n  ! B\n"}
    rules = Rules({name: saved(text) for name, text in files.items()})
    assert (rules.faults, outcome(rules, "/a"), outcome(rules, "/c")) == ([], "302 /b", "308 /d")
    assert rules.header_changes("c") == {b"a": b"1", b"b": None}


def test_limits():
    lines = [f"/{number} /b" for number in range(10_001)]
    assert outcome(rules_of("\n".join(lines[:-1])), "/9999") == "301 /b"
    assert "line 10001: " in Rules({"_redirects": "\n".join(lines).encode()}).faults[0]
    assert Rules({"_redirects": bytes(2**21 + 1)}).faults == ["_redirects is over 2 MiB"]
    assert "not UTF-8" in Rules({"_redirects": "/a /b".encode("utf-16")}).faults[0]


def test_only_patterns_that_can_match_are_tried(monkeypatch):
    rules = rules_of("\n".join(f"/post-{number}x* /b" for number in range(10_000)))
    tried = []
    monkeypatch.setattr(Pattern, "match", lambda pattern, _: tried.append(pattern))
    outcome(rules, "/post-77x/a")
    assert tried == [Pattern.parse("/post-77x*")]


words = st.lists(st.sampled_from(["a", "b"]), max_size=3)
paths = st.builds(lambda parts, end: "/".join([*parts, *end]), words, st.sampled_from([[], [""]]))


@st.composite
def patterns(draw):
    parts = draw(st.lists(st.sampled_from(["a", "b", ":"]), max_size=3))
    named = [f":n{number}" if part == ":" else part for number, part in enumerate(parts)]
    return "/" + "/".join([*named, *draw(st.sampled_from([[], ["*"], ["a*"]]))])


@given(st.lists(patterns(), max_size=8), paths)
def test_the_index_agrees_with_trying_every_pattern(texts, path):
    parsed = list(map(Pattern.parse, texts))
    tried = [(number, each.match(path)) for number, each in enumerate(parsed)]
    assert list(PatternIndex(parsed).matches(path)) == [
        each for each in tried if each[1] is not None
    ]


@settings(max_examples=1000)
@given(patterns(), paths, st.data())
def test_a_rule_never_loops_on_itself(pattern, path, data):
    names = [f":{name}" for name in sorted(Pattern.parse(pattern).captured)]
    parts = st.sampled_from(["a", "b", *names, *(f"a{name}-b" for name in names)])
    target = "/".join(data.draw(st.lists(parts, max_size=3))) + data.draw(st.sampled_from("/ "))
    rules = rules_of(f"{pattern} /{target.lstrip('/')} 301!")
    for _ in range(20):
        if (rule := rules.action(path, file_exists=False)) is None:
            return
        path = rule.target.file_path
    pytest.fail("still redirecting")


HOSTILE = [
    "/",
    "\\",
    ".",
    "..",
    "%2f",
    "%2e",
    "\r\n",
    "\t",
    "@",
    ":",
    "?",
    "#",
    "evil.example",
    "\udcff",
]


@given(st.lists(st.sampled_from(HOSTILE), max_size=6).map("".join), st.sampled_from(["/", ROOT]))
def test_no_path_makes_a_redirect_leave_its_site_or_its_header(rest, root):
    rules = rules_of("/a* /:splat\n/b/:x/* /:x/:splat\n/c/* https://ok.example/:splat?q=:splat")
    for start, home in (("a", root), ("b/", root), ("c/", "https://ok.example/")):
        if rule := rules.action(start + rest, file_exists=False):
            location = rule.target.location(root, "")
            assert all("!" <= letter <= "~" and letter != "\\" for letter in location)
            landing = urljoin("https://site.example/x", location)
            assert landing.startswith(urljoin("https://site.example/", home))
            assert home != root or ".." not in unquote(urlsplit(location).path).split("/")
