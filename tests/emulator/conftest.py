import httpx
import pytest


@pytest.fixture
def http(sitegate):
    with httpx.Client(base_url=sitegate.url, verify=False) as client:
        yield client
