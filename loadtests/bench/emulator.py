"""What the `sitegate` fixture costs a project's tests, measured in real pytest runs."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

_TESTS = """
import pytest

@pytest.mark.parametrize("number", range(50))
def test_with_it(sitegate, number):
    assert sitegate.storage.get("q/a") is None
    sitegate.storage.put("q/a", b"x")

def test_without_it():
    pass
"""
# pytest's own report rounds to hundredths of a second.
_CONFTEST = """
import collections, json, pathlib

seconds = collections.Counter()

def pytest_runtest_logreport(report):
    if report.when != "call":
        seconds[report.nodeid] += report.duration

def pytest_sessionfinish():
    pathlib.Path("seconds.json").write_text(json.dumps(list(seconds.values())))
"""
# The plugin is left to be found as it is for users. The others here would only add noise.
_OTHER_PLUGINS = ("locust", "schemathesis", "hypothesispytest", "xdist", "pytest_cov")


def costs(project: Path, rounds: int) -> Iterator[tuple[str, float, int]]:
    """Yields each cost's name, its median in milliseconds, and its target."""
    project.mkdir()
    (project / "test_it.py").write_text(_TESTS)
    (project / "conftest.py").write_text(_CONFTEST)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def run(selection: str, *without: str) -> float:
        """Returns CPU time, since a whole run's wall time varies by more than the target."""
        options = [f"-pno:{name}" for name in (*_OTHER_PLUGINS, *without)]
        command = [sys.executable, "-m", "pytest", "-k", selection, *options]
        before = _children_cpu_seconds()
        subprocess.run(command, cwd=project, env=env, check=True, stdout=subprocess.DEVNULL)
        return _children_cpu_seconds() - before

    def fixture_seconds() -> list[float]:
        run("with_it")
        return json.loads((project / "seconds.json").read_text())

    fixture_seconds()  # This run compiles the modules, which later ones find cached.
    runs = [fixture_seconds() for _ in range(rounds)]
    added = [run("without") - run("without", "sitegate") for _ in range(rounds)]
    yield "The first test's emulator", 1000 * median(each[0] for each in runs), 1000
    yield "Each later test's", 1000 * median(later for each in runs for later in each[1:]), 20
    yield "CPU time added to a run that does not use it", 1000 * median(added), 20


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
