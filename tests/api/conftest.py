import pytest

from tests.support.api import Publisher


@pytest.fixture
async def api(gateway):
    """Holds a token that the operator made."""
    return await Publisher.new(gateway)


@pytest.fixture
async def stranger(gateway):
    """Holds a self-registered token."""
    return await Publisher.new(gateway, trusted=False)
