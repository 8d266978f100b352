"""The fixture, in a project of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sites import write_folder

TESTS = """
import sys
import pytest

def test_nothing_heavy_is_loaded():
    loaded = [name for name in sys.modules if name.startswith(("gateway", "signer"))]
    assert loaded == []

def test_strict_from_the_settings(sitegate):
    assert sitegate.storage.put("q/a", b"x").identity is None

@pytest.mark.sitegate(strict=False)
def test_the_marker_wins_and_the_store_is_empty(sitegate):
    assert sitegate.keys() == []
    assert sitegate.storage.put("q/a", b"x").identity

@pytest.fixture(scope="module")
def configuration(sitegate_server):
    return sitegate_server.url, sitegate_server.secret

def test_a_fixture_of_a_wider_scope(configuration, sitegate):
    assert configuration == (sitegate.url, sitegate.secret)

MISTAKES = [pytest.mark.sitegate, pytest.mark.sitegate("strict"), pytest.mark.sitegate(strct=True)]

@pytest.mark.parametrize("_", [pytest.param(0, marks=mark) for mark in MISTAKES])
def test_a_malformed_marker(sitegate, _):
    pass

def test_a_skip_excuses_its_faults(sitegate):
    sitegate.fail("PUT", "*", "before")
    pytest.skip()

def test_a_wrong_pattern(sitegate):
    sitegate.fail("PUT", "site/*", "before")

def test_a_refusal(sitegate):
    sitegate.storage.put("q/[...slug].js", b"x")
"""


def run_pytest(project):
    """`python -m` puts the project ahead of what is installed, before any plugin loads."""
    others = ["-p", "no:locust", "-p", "no:schemathesis"]
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-Werror", *others]
    return subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=120).stdout


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "pytest.ini").write_text("[pytest]\nsitegate_strict = true\n")
    (project / "test_it.py").write_text(TESTS)
    return run_pytest(project)


@pytest.mark.parametrize("own", ["gateway/__init__.py", "signer.py"])
def test_a_project_keeps_its_own_package_and_is_told_why_it_gets_no_fixture(tmp_path, own):
    name = re.match(r"\w+", own)[0]
    tests = f"import {name}\ndef test_own(): assert {name}.OWN\ndef test_ours(sitegate): pass"
    write_folder(tmp_path, {own: b"OWN = True", "test_it.py": tests.encode()})
    report = run_pytest(tmp_path)
    assert "1 passed, 1 error" in report
    assert f"{tmp_path / own} hides Sitegate's package `{name}`" in report


def test_the_fixture_reports_wrong_patterns_and_shows_the_log_of_a_failure(report):
    assert "1 failed, 5 passed, 1 skipped, 4 errors" in report
    assert "Write the marker as sitegate(strict=True)" in report
    assert "This fault never fired: before on PUT 'site/*'" in report
    assert "400 invalid_key: a key cannot contain '..'" in report


def test_the_first_example_in_the_docs_passes(sitegate):
    page = (Path(__file__).parents[2] / "docs/emulator.md").read_text()
    exec(page.split("```python\n")[1].partition("```")[0], example := {})
    example["test_a_lost_reply_counts_once"](sitegate)
