"""The `sitegate` fixture. Every pytest run loads this file, installed as `pytest_sitegate`.

A project may have a `gateway` or a `signer` of its own, so only a fixture imports ours.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from gateway.emulator import Emulator

_SKIPPED = pytest.StashKey[bool]()


def pytest_addoption(parser: "pytest.Parser") -> None:
    parser.addini("sitegate_strict", "make the sitegate fixture strict", "bool", default=False)


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers", "sitegate(strict): whether the emulator's proxy behaves exactly as the Worker's"
    )


def pytest_runtest_makereport(item: "pytest.Item", call: "pytest.CallInfo[None]") -> None:
    """Notes a test that skips itself. It never reaches its faults, so they are excused."""
    if call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception):
        item.stash[_SKIPPED] = True


@pytest.fixture(scope="session")
def sitegate_server() -> Iterator["Emulator"]:
    """The emulator behind `sitegate`, for fixtures of a wider scope that need its URL or secret."""
    for name, own_file in (("gateway", "emulator/sweep.py"), ("signer", "sync_client.py")):
        found = (spec := find_spec(name)) and spec.origin
        if found and not Path(found).parent.joinpath(own_file).exists():
            advice = "Rename it, or run `sitegate emulate` as a process of its own"
            pytest.fail(f"{found} hides Sitegate's package `{name}`. {advice}", pytrace=False)
    from gateway.emulator import Emulator

    with Emulator() as emulator:
        yield emulator


@pytest.fixture
def sitegate(sitegate_server: "Emulator", request: "pytest.FixtureRequest") -> Iterator["Emulator"]:
    """A Sitegate gateway on loopback, with an empty store, a movable clock and faults."""
    sitegate_server.reset(strict=_is_strict(request))
    yield sitegate_server
    log = "\n".join(map(str, sitegate_server.requests))
    request.node.add_report_section("teardown", "sitegate requests", log)
    __tracebackhide__ = True
    if _SKIPPED in request.node.stash:
        sitegate_server.reset()
    sitegate_server.clear_faults()


def _is_strict(request: "pytest.FixtureRequest") -> bool:
    """Reads the marker. A malformed one is an error, or its test would pass and not be strict."""
    match request.node.get_closest_marker("sitegate"):
        case None:
            return bool(request.config.getini("sitegate_strict"))
        case pytest.Mark(args=(), kwargs={"strict": bool(strict), **others}) if not others:
            return strict
    pytest.fail("Write the marker as sitegate(strict=True) or sitegate(strict=False)", False)
