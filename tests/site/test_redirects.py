import gc
import tracemalloc
from urllib.parse import unquote, urljoin, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.site.rules import Dependencies, Rules
from gateway.site.rules.patterns import Pattern, PatternIndex
from gateway.site.rules.redirects import Target

ROOT = "/p/abcd1234/docs/"


def rules_of(text):
    rules = Rules({"_redirects": text.encode()})
    assert (rules.faults, rules.warnings) == ([], [])
    return rules


def fault_of(body):
    (fault,) = Rules({"_redirects": body}).faults
    return str(fault)


def outcome(rules, target, *, root="/", file_exists=False, **headers):
    path, _, query = target[1:].partition("?")
    action = rules.action(path, file_exists=file_exists, query=query.encode(), **headers)
    return action and f"{action.status} {action.location(root, query.encode()).decode()}"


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
        ("/a/* /a/v2/:splat", "/a/v2", None),
        ("/* /:splat.html", "/a", "301 /a.html"),
        ("/* /:splat.html", "/a.html", None),
        ("/* /:splat/", "/a/", None),
        ("/blog/:year/:slug /blog/:slug/:year", "/blog/2020/hi", "301 /blog/hi/2020"),
        ("/blog/:year/:slug /blog/:slug/:year", "/blog/1/1", None),
        ("/a/* /a/", "/a/", None),
        ("/a/ /a", "/a/", "301 /a"),
        ("/*.txt /t/:splat", "/a/b.txt", "301 /t/a/b"),
        ("/*.txt /t/:splat", "/a.txt/b", None),
        ("/docs/*/intro /i/:splat", "/docs/a/b/intro/", "301 /i/a/b"),
        ("/*/*.js /x/:splat", "/a/b.js", "301 /x/"),
        ("/post/:slug.html /p/:slug", "/post/a.b.html", "301 /p/a.b"),
        ("/post/:slug.html /p/:slug", "/post/a", None),
        ("/post/:post-id /p/:post-id", "/post/7", "301 /p/7"),
        ("/a/* 200", "/a/b", "200 /a/b"),
        ("a /b", "/a", "301 /b"),
        ("/docs* https://x.example/:splat", "/docs/a", "301 https://x.example/a"),
        ("/a /b?x=1#f", "/a?x=2&y=3", "301 /b?x=1#f"),
        ("/a /b#f", "/a?x=2", "301 /b?x=2#f"),
        ("/a /a?x=1", "/a", "301 /a?x=1"),
        ("/a /a?x=1", "/a?x=1", None),
        ("/blog post=:id /news/:id", "/blog?utm=1&post=a+b", "301 /news/a%20b"),
        ("/blog post=:id /news/:id", "/blog?utm=1", None),
        ("/blog post=:id /blog", "/blog?post=1", "301 /blog"),
        ("/pkg/* go-get=1 /go.html 200", "/pkg/a?go-get=1", "200 /go.html"),
        ("/pkg/* go-get=1 /go.html 200", "/pkg/a?go-get=0", None),
        ("/a to=:to https://x.example/me/:to", "/a?to=../you", None),
        *((f"/a /no.html {code}", "/a", f"{code} /no.html") for code in (401, 403, 410, 451, 503)),
    ],
)
def test_one_rule(line, path, expected):
    assert outcome(rules_of(line), path) == expected


def test_the_first_match_wins_and_a_file_beats_it_unless_it_is_forced():
    rules = rules_of("/a/:x /1\n/a/b /2 301!\n/c /3 301!")
    assert outcome(rules, "/a/b") == "301 /1"
    assert outcome(rules, "/a/b", file_exists=True) is None
    assert outcome(rules, "/c", file_exists=True) == "301 /3"


def test_only_a_local_target_is_under_the_root():
    rules = rules_of("/a /b\n/c https://x.example")
    assert outcome(rules, "/a?y=2", root=ROOT) == f"301 {ROOT}b?y=2"
    assert outcome(rules, "/c?y=2", root=ROOT) == "301 https://x.example?y=2"


def test_a_rule_with_a_host_applies_there_only_and_in_its_turn():
    rules = rules_of("/a /1\nhttps://Old.example/* https://new.example/:splat 301!\n/b /2")
    assert outcome(rules, "/a", host=b"old.example") == "301 /1"
    assert outcome(rules, "/b", host=b"OLD.example.:8787") == "301 https://new.example/b"
    assert outcome(rules, "/b", host=b"new.example") == "301 /2"


def test_a_redirect_to_a_host_is_skipped_on_that_host():
    rules = rules_of("/* https://www.example/:splat 301!")
    assert outcome(rules, "/a", host=b"example") == "301 https://www.example/a"
    assert outcome(rules, "/a", host=b"www.example") is None
    assert rules.depends_on.host


@pytest.mark.parametrize(
    ("header", "fires"),
    [
        *((each, True) for each in [b"de", b"de-AT,en;q=0.9", b"en;q=0.5, PT-br"]),
        *((each, False) for each in [b"", b"en,de", b"de;q=0", b"dev", b"pt", b"*", b"\xff;q=x"]),
    ],
)
def test_a_language_is_the_visitors_first_choice(header, fires):
    rules = rules_of("/ /de/ 302 Language=de,pt-BR")
    assert bool(outcome(rules, "/", accept_language=header)) == fires


def test_only_the_paths_of_a_conditional_rule_depend_on_its_condition():
    rules = rules_of("/ /de/ 302 Language=de\n/pkg/* go-get=1 /go.html 200\n/a /b")
    assert rules.depends_on == Dependencies(query=True, language=True)
    assert rules.dependencies("") == Dependencies(language=True)
    assert rules.dependencies("pkg/a") == Dependencies(query=True)
    assert rules.dependencies("a") == Dependencies()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("/a /a", "to itself"),
        ("/a/* /a/:splat#top 302", "to itself"),
        ("http://x.example/* https://x.example/:splat 301!", "HTTPS"),
        ("/:a/:b /:b/:a 301!", "in a circle"),
        ("/a?x=1 /b", "key=value"),
        ("/a#part /b", "never matches"),
        ("/a//b /b", "never matches"),
    ],
)
def test_a_rule_that_can_do_nothing_useful_is_left_out_with_a_warning(line, reason):
    rules = Rules({"_redirects": f"{line}\n/* /next".encode()})
    (warning,) = rules.warnings
    assert warning.startswith("_redirects, line 1: ")
    assert reason in warning
    assert (rules.faults, outcome(rules, "/a/b", host=b"x.example")) == ([], "301 /next")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("/a", "from to"),
        ("/a/* 404", "from to"),
        ("https://*.example/* /b", "one host name"),
        ("/a b", "must be an http"),
        ("/a //host.example", "must be an http"),
        ("/a javascript:alert(1)", "must be an http"),
        ("/a/:x https://:x.example/", "must be an http"),
        ("/* https://x.example:splat", "must be an http"),
        ("/a /../b", "must be an http"),
        ("/a /b 304", "'304' is not one of"),
        ("/a /b 302 Country=nz", "'Country' is not supported"),
        ("/a /b 200! Role=admin", "'Role' is not supported"),
        ("/api/* https://x.example/:splat 200", "nothing is proxied"),
        ("/:year-:month /b", "must be one :name"),
        ("/* " + "/:splat" * 33, "may have 32 :names"),
        ("/a /b/:splat", "captures no :splat"),
        ("/a /b\x0b", "control character"),
    ],
)
def test_a_bad_line_is_named_and_the_others_still_work(line, reason):
    rules = Rules({"_redirects": f"# rules\r\n\r\n{line}\r\n/good /b".encode()})
    (fault,) = map(str, rules.faults)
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
    assert "line 10001: " in fault_of("\n".join(lines).encode())
    assert "line 501: " in fault_of(b"/*.txt /b\n" * 501)
    assert fault_of(bytes(2**21 + 1)) == "_redirects: it is over 2 MiB"
    assert "not UTF-8" in fault_of("/a /b".encode("utf-16"))


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("/post-{}x* /b", "/post-77x/a"),
        ("/:lang/post-{} /b", "/en/post-77"),
        ("/index.php p={} /b", "/index.php?p=77"),
        ("https://{}.example/* /b", "/a"),
    ],
)
def test_only_rules_that_can_match_are_tried(monkeypatch, line, target):
    rules = rules_of("\n".join(map(line.format, range(1000))))
    tried = []
    monkeypatch.setattr(Pattern, "match", lambda pattern, _: tried.append(pattern))
    outcome(rules, target, host=b"77.example")
    assert len(tried) == 1


def test_few_targets_are_filled_in_for_one_request(monkeypatch):
    rules = rules_of("/* /v2/:splat\n" * 1000)
    filled, fill = [], Target.filled
    monkeypatch.setattr(Target, "filled", lambda *given: filled.append(1) or fill(*given))
    assert (outcome(rules, "/v2/" + "a/" * 2000), len(filled)) == (None, 16)


@pytest.mark.parametrize("gate", ["/a/* /login 302!", "/a/* /no/:splat 403!"])
def test_no_number_of_skipped_rules_gets_a_visitor_past_a_later_one(gate):
    rules = rules_of("/* to=:to /x/:to 302!\n" * 20 + gate)
    assert outcome(rules, "/a/b?to=..", file_exists=True) == f"{outcome(rules, '/a/b')}?to=.."


def test_a_refusal_stands_even_if_its_page_cannot_be_named():
    rules = rules_of("/a/* lang=:lang /:lang/no.html 403!")
    assert rules.action("a/b", file_exists=True, query=b"lang=..").status == 403


def test_a_refusal_that_an_earlier_rule_overrides_gets_a_warning():
    fallback, refusal = b"/* /index.html 200\n", b"/admin/* /no.html 401!\n"
    (warning,) = Rules({"_redirects": fallback + refusal}).warnings
    assert warning.startswith("_redirects, line 2: an earlier rule")
    assert Rules({"_redirects": refusal + fallback}).warnings == []


def test_text_after_a_star_is_not_looked_for_in_a_path_that_no_file_can_have():
    rules = rules_of("/*.txt /b")
    assert outcome(rules, "/" + "a" * 1000 + ".txt") == "301 /b"
    assert outcome(rules, "/" + "a" * 8000 + ".txt") is None


def test_many_stars_do_not_make_a_long_path_slow():
    """Trying each combination of places for the stars would never end."""
    assert outcome(rules_of("/*/a" * 15 + "/b/*.js /x"), "/a" * 500 + ".js") is None


@pytest.mark.parametrize(
    "line", ["/docs/old/page-{0}/ /docs/new/page-{0}/", "/{0}/:a/* /é/{0}/:splat", "/ p={0} /{0}"]
)
def test_the_weight_is_the_memory_taken_and_is_small(line):
    text = "\n".join(map(line.format, range(1000)))
    rules_of(text)  # This fills the caches of the standard library.
    tracemalloc.start()
    try:
        rules = rules_of(text)
        gc.collect()
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.9 * taken < rules.weight < min(1.2 * taken, 1500 * 1000)


words = st.lists(st.sampled_from(["a", "b"]), max_size=3)
paths = st.builds(lambda parts, end: "/".join([*parts, *end]), words, st.sampled_from([[], [""]]))


@st.composite
def patterns(draw):
    parts = draw(st.lists(st.sampled_from(["a", "b", ":"]), max_size=3))
    named = [f":n{number}" if part == ":" else part for number, part in enumerate(parts)]
    return "/" + "/".join([*named, *draw(st.sampled_from([[], ["*"], ["a*"], ["*", "b"]]))])


@given(st.lists(patterns(), max_size=8), paths)
def test_the_index_agrees_with_trying_every_pattern(texts, path):
    parsed, index = list(map(Pattern.parse, texts)), PatternIndex()
    for number, pattern in enumerate(parsed):
        index.add(pattern, number)
    matching = [number for number, each in enumerate(parsed) if each.match(path) is not None]
    found = index.candidates(path)
    assert [number for number in found if number in matching or not parsed[number].tail] == matching


@given(patterns(), patterns(), paths)
def test_patterns_that_share_a_path_are_said_to_overlap(first, second, path):
    one, other = Pattern.parse(first), Pattern.parse(second)
    assert one.may_overlap(other) or None in (one.match(path), other.match(path))


@settings(max_examples=500)
@given(patterns(), paths, st.data())
def test_a_rule_never_loops_on_itself(pattern, path, data):
    names = [f":{name}" for name in sorted(Pattern.parse(pattern).names)]
    parts = st.sampled_from(["a", "b", *names, *(f"a{name}-b" for name in names)])
    target = "/".join(data.draw(st.lists(parts, max_size=3))) + data.draw(st.sampled_from("/ "))
    rules = Rules({"_redirects": f"{pattern} /{target.lstrip('/')} 301!".encode()})
    for _ in range(20):
        if (rule := rules.action(path, file_exists=False)) is None:
            return
        path = rule.file_path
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
            location = rule.location(root, b"").decode()
            assert all("!" <= letter <= "~" and letter != "\\" for letter in location)
            landing = urljoin("https://site.example/x", location)
            assert landing.startswith(urljoin("https://site.example/", home))
            assert home != root or ".." not in unquote(urlsplit(location).path).split("/")
