"""The `sitegate` fixture. Every pytest run loads this module, so it imports nothing heavy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from gateway.emulator.emulator import Emulator


def pytest_addoption(parser: "pytest.Parser") -> None:
    parser.addini("sitegate_strict", "make the sitegate fixture strict", "bool", default=False)


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers", "sitegate(strict): whether the emulator's proxy behaves exactly as the Worker's"
    )


@pytest.fixture(scope="session")
def _sitegate_server() -> Iterator["Emulator"]:
    from gateway.emulator.emulator import Emulator

    with Emulator() as emulator:
        yield emulator


@pytest.fixture
def sitegate(
    _sitegate_server: "Emulator", request: "pytest.FixtureRequest"
) -> Iterator["Emulator"]:
    """A Sitegate gateway on loopback, with an empty store, a movable clock and faults."""
    marker = request.node.get_closest_marker("sitegate")
    options = {"strict": request.config.getini("sitegate_strict"), **getattr(marker, "kwargs", {})}
    _sitegate_server.reset(**options)
    yield _sitegate_server
    log = "\n".join(map(str, _sitegate_server.requests))
    request.node.add_report_section("teardown", "sitegate requests", log)
    __tracebackhide__ = True
    _sitegate_server.clear_faults()
