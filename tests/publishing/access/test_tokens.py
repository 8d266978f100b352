import pytest

from gateway.errors import Problem, SitegateError
from gateway.publishing.access.tokens import TokenRecord, digest_of
from tests.support.api import tokens_of
from tests.support.stores import fail, put

pytestmark = pytest.mark.anyio

TOKEN = "wc_pub_" + "0" * 48
OWNER = digest_of(TOKEN)
TWIN = OWNER[:8] + "f" * 56
LEGACY = TokenRecord(v=1, key8=OWNER[:8], label=None, created_at="2026-01-01T00:00:00.000Z")


@pytest.fixture
def tokens(gateway):
    return tokens_of(gateway.storage)


async def problem_of(tokens, token=TOKEN):
    with pytest.raises(SitegateError) as failure:
        await tokens.authenticate(token)
    return failure.value.problem


async def test_minting_reserves_the_namespace_first(tokens, store):
    owner = (await tokens.authenticate(await tokens.mint("ci"))).namespace.owner
    assert store.changes() == [("write", f"ns/{owner[:8]}"), ("write", f"tok/{owner}")]


@pytest.mark.parametrize(
    ("key", "body"),
    [(f"ns/{TWIN[:8]}", b'{"v":1,"digest":"%s"}' % TWIN.encode()), (f"tok/{TWIN}", b"")],
)
async def test_a_taken_key8_is_not_registered(tokens, real_store, key, body):
    await put(real_store, key, body)
    assert not await tokens.register(TOKEN)
    assert await problem_of(tokens) is Problem.UNAUTHORIZED


async def test_a_legacy_token_is_admitted_only_while_it_is_alone(tokens, real_store):
    await put(real_store, f"tok/{OWNER}", LEGACY.encode())
    assert (await tokens.authenticate(TOKEN)).namespace.owner == OWNER
    await put(real_store, f"tok/{TWIN}", LEGACY.encode())
    assert await problem_of(tokens) is Problem.UNAUTHORIZED


async def test_a_failing_store_is_not_a_bad_token(tokens, store):
    store.before = fail
    assert await problem_of(tokens) is Problem.STORAGE_UNAVAILABLE
    assert await problem_of(tokens, "junk") is Problem.UNAUTHORIZED


async def test_registering_again_does_not_revive_a_deleted_token(tokens, gateway):
    await tokens.register(TOKEN, trusted=True)
    await gateway.storage.delete(f"tok/{OWNER}")
    await tokens.register(TOKEN, trusted=True)
    assert await problem_of(tokens) is Problem.UNAUTHORIZED
