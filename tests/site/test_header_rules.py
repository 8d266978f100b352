import pytest

from gateway.site.rules import Rules

TEXT = b"""
/*
  X-Frame-Options: DENY
  Link: </a.css>
link: </b.css>
/assets/*
  X-Frame-Options: SAMEORIGIN
  ! Link
/*.js
  X-Kind: script # not a comment
/users/:name
  X-Kind: profile
"""
ALL = {b"x-frame-options": b"DENY", b"link": b"</a.css>, </b.css>"}


@pytest.mark.parametrize(
    ("path", "more"),
    [
        ("", {}),
        ("assets/a/b.css", {b"x-frame-options": b"SAMEORIGIN", b"link": None}),
        ("a/b.js", {b"x-kind": b"script # not a comment"}),
        ("users/a/", {b"x-kind": b"profile"}),
        ("users/a/b", {}),
    ],
)
def test_every_matching_block_applies_and_the_later_wins(path, more):
    assert Rules({"_headers": TEXT}).header_changes(path) == ALL | more


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("assets/*", "starts with /"),
        ("  X-Page: :splat", "cannot take a :name"),
        ("  no colon", "Name: value"),
        ("  A B: 1", "Name: value"),
        ("/a b", "%20"),
        ("https://x*y.example/*", "must be a host name"),
        ("  Basic-Auth: me:hunter2", "would be public"),
        *(
            (f"  {name}: 1", f"cannot change {name}")
            for name in ["Content-Length", "ETag", "x-object-etag", "Location"]
        ),
        ("  Set-Cookie: a=1", "cannot change"),
        ("  ! Vary", "cannot remove"),
        ("  X-Accel-Redirect: /o/a", "cannot change"),
        ("  ! Age", "cannot remove"),
    ],
)
def test_a_bad_line_is_named(line, reason):
    (fault,) = map(str, Rules({"_headers": f"/*\n{line}".encode()}).faults)
    assert fault.startswith("_headers, line 2: ")
    assert reason in fault
    assert "hunter2" not in fault


def test_the_headers_of_a_bad_path_go_nowhere():
    rules = Rules({"_headers": b"/*\n  A: 1\n/a b\n  B: 2\n"})
    assert (len(rules.faults), rules.header_changes("a")) == (2, {b"a": b"1"})


def test_blocks_are_bounded():
    assert Rules({"_headers": b"/a\n" * 200}).faults == []
    assert "line 201: " in str(Rules({"_headers": b"/a\n" * 201}).faults[0])


@pytest.mark.parametrize(
    ("pattern", "host", "applies"),
    [
        ("https://a.example/*", b"A.example:8787", True),
        ("https://a.example/*", b"b.example", False),
        ("https://:project.pages.dev/*", b"a.pages.dev", True),
        ("https://:project.pages.dev/*", b"a.b.pages.dev", False),
        ("https://*.pages.dev/*", b"a.b.pages.dev", True),
        ("https://*.pages.dev/*", b"pages.dev", False),
    ],
)
def test_a_block_with_a_host_applies_there_only(pattern, host, applies):
    rules = Rules({"_headers": f"{pattern}\n  X-Robots-Tag: noindex".encode()})
    assert (bool(rules.header_changes("a", host)), rules.depends_on.host) == (applies, True)


@pytest.mark.parametrize(
    ("first", "second", "warns"),
    [
        ("/*", "/admin/*", True),
        ("/admin/", "/*", True),
        ("/*.html", "/admin/*", True),
        ("/a/*", "/b/*", False),
        ("/*.html", "/*.svg", False),
        ("/*", "/admin/*\n  ! Content-Security-Policy", False),
    ],
)
def test_a_replaced_policy_is_a_warning_that_names_both_lines(first, second, warns):
    text = f"{first}\n  Content-Security-Policy: a\n{second}\n  content-security-policy: b"
    warnings = Rules({"_headers": text.encode()}).warnings
    named = [("_headers, line 4" in each, "_headers, line 2" in each) for each in warnings]
    assert named == [(True, True)] * warns


def test_an_address_with_its_scheme_in_capitals_starts_a_block():
    rules = Rules({"_headers": b"/*\n  A: 1\nHTTPS://x.example/*\n  B: 2"})
    assert rules.header_changes("") == {b"a": b"1"}
    assert rules.header_changes("", b"x.example") == {b"a": b"1", b"b": b"2"}
