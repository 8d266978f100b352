import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

from gateway.server.worker import accepting


@asynccontextmanager
async def listening(app):
    """Serve any ASGI app on loopback, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with accepting(
            SimpleNamespace(app=app, replay_budget=0, public=None, proxy=None), listener
        ):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
