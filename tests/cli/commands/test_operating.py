"""An operator's second day, beside the data folder."""

import json
import os
import pty
import subprocess
from functools import partial

import httpx
import pytest

from tests.support.processes import SITEGATE, sitegate
from tests.support.sites import write_folder


@pytest.fixture
def run(serve, tmp_path):
    run = partial(sitegate, cwd=tmp_path, stdin="")
    run.server = serve(data=tmp_path / ".sitegate")
    run.team = json.loads(run("token", "create", "--label", "Docs team", "--json").stdout)
    run.as_team = partial(run, env={"SITEGATE_TOKEN": run.team["token"]})
    run.site = f"{run.team['key8']}/www"
    write_folder(tmp_path, {"www/index.html": b"first"})
    run.url = run.as_team("publish", "www", "--label", "A\x1b[2J").stdout.strip()
    return run


def answered(cwd, answer, *arguments):
    """Runs a command in a terminal, where it may ask."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, answer)
        return subprocess.run(
            [SITEGATE, *arguments], stdin=terminal, capture_output=True, text=True, cwd=cwd
        )
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_the_operator_finds_and_changes_any_site(run, tmp_path):
    for empty in (run("sites"), run("status", "www")):
        assert ("in the namespace" in empty.stderr, "sites --all" in empty.stderr) == (True, True)
    assert run("sites", "--all").stdout.splitlines()[1].split()[:2] == [run.site, "1"]
    [row] = json.loads(run("sites", "--all", "--json").stdout)["sites"]
    assert json.loads(run("status", run.site, "--json").stdout).items() >= row.items()

    (tmp_path / "www/index.html").write_bytes(b"second")
    assert run("publish", "www", "--slug", run.site).stdout.strip() == run.url
    assert run("rollback", run.site).returncode == 0
    assert httpx.get(run.url).content == b"first"
    assert run("member", "add", "CI", "--scope=sites:read", "--site", run.site).returncode == 0
    assert "names another with --namespace" in run("activity").stderr
    lines = run("activity", "--namespace", run.team["key8"]).stdout.splitlines()[1:]
    assert [" ".join(line.split()[2:]).partition(" (")[0] for line in lines] == [
        "member operator Added CI",
        "www rollback operator Restored version 1 as version 3",
        "www publish operator Published version 2",
        r"www publish Docs team Published version 1: A\x1b[2J",
    ]
    first = run("activity", run.site, "--limit", "2")
    cursor = first.stderr.split("--before ")[1].strip().strip("'")
    rest = json.loads(run("activity", run.site, "--before", cursor, "--json").stdout)
    assert [event["revision"] for event in rest["events"]] == [1]


def test_a_token_names_only_its_own_namespace(run):
    other = json.loads(run("sites", "--json").stdout)["key8"]
    assert run.as_team("versions", run.site).returncode == 0
    assert "only for the namespace" in run.as_team("delete", f"{other}/www").stderr
    assert "is not a namespace" in run("status", "typo/www").stderr
    away = {"SITEGATE_URL": run.server.url, "SITEGATE_TOKEN": run.team["token"]}
    assert "set OBJECT_PROXY_SECRET" in sitegate("sites", "--all", env=away).stderr


def test_a_person_is_asked_before_more_ends_than_was_named(run, tmp_path):
    run.as_team("member", "add", "CI", "--scope=sites:read")
    run.as_team("publish", "www", "--preview", "next")
    run("domain", "add", "www.example.com", run.site)
    commands = {
        ("delete", run.site): ("www.example.com", "next"),
        ("token", "revoke", run.team["key8"]): ("ends with it: CI",),
    }
    for command, named in commands.items():
        declined = answered(tmp_path, b"n\n", *command)
        assert (declined.returncode, all(it in declined.stderr for it in named)) == (1, True)
    assert (httpx.get(run.url).status_code, run.as_team("sites").returncode) == (200, 0)
    assert answered(tmp_path, b"", "delete", run.site, "--yes").returncode == 0
    assert run("token", "revoke", run.team["key8"]).returncode == 0
    assert (httpx.get(run.url).status_code, run.as_team("sites").returncode) == (404, 1)
