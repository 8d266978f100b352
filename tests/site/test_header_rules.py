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
        ("https://x.example/*", "without a host"),
        ("  Basic-Auth: me:hunter2", "every published site is public"),
        *(
            (f"  {name}: 1", f"cannot change {name}")
            for name in ["Content-Length", "Content-Encoding", "ETag", "x-object-etag", "Location"]
        ),
        ("  Set-Cookie: a=1", "cannot change"),
        ("  Service-Worker-Allowed: /", "cannot change"),
        ("  X-Accel-Redirect: /o/a", "cannot change"),
        ("  ! Age", "cannot change"),
    ],
)
def test_a_bad_line_is_named(line, reason):
    (fault,) = Rules({"_headers": f"/*\n{line}".encode()}).faults
    assert fault.startswith("_headers, line 2: ")
    assert reason in fault
    assert "hunter2" not in fault


def test_the_headers_of_a_bad_path_go_nowhere():
    rules = Rules({"_headers": b"/*\n  A: 1\n/*/*\n  B: 2\n"})
    assert (len(rules.faults), rules.header_changes("a")) == (2, {b"a": b"1"})


def test_blocks_are_bounded():
    assert Rules({"_headers": b"/a\n" * 200}).faults == []
    assert "line 201: " in Rules({"_headers": b"/a\n" * 201}).faults[0]
