"""A gateway and a console on real sockets. They run in a thread, since Playwright has this one."""

import socket
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
from anyio.from_thread import start_blocking_portal

from gateway.client.remote import Client
from gateway.console.server import console_app
from gateway.server.worker import accepting
from gateway.storage.embedded.store import EmbeddedStore
from tests.support.api import Publisher
from tests.support.gateways import running_gateway
from tests.support.stores import WatchedStore


class Desk:
    """The console of the owner of `docs`, until a test sets other credentials."""

    def __init__(self, portal, running, folder, clock):
        def enter(context):
            return running.enter_context(portal.wrap_async_context_manager(context))

        self._portal, self.enter, self.posts = portal, enter, 0
        self.store = WatchedStore(enter(EmbeddedStore.open(folder / "store")))
        self.gateway = enter(running_gateway(folder / "data", self.store, clock))
        self.api = self.do(Publisher.new, self.gateway)
        self.client = Client(self.gateway.url, folder / "client")
        listener = running.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = listener.getsockname()[1]
        self._app = console_app(self.client, "/key", port)
        served = SimpleNamespace(app=self, replay_budget=0, public=None, proxy=None)
        enter(accepting(served, listener))
        self.origin = f"http://127.0.0.1:{port}"
        self.url = f"{self.origin}/key/"
        self.docs = f"{self.url}{self.api.key8}/docs/"

    async def __call__(self, scope, receive, send):
        """Counts the forms that reach the console."""
        self.posts += scope["method"] == "POST"
        await self._app(scope, receive, send)

    def do(self, action, *arguments, **options):
        return self._portal.call(partial(action, *arguments, **options))

    def call(self, *request):
        return self.do(self.api.call, *request).raise_for_status().json()

    def publish(self, text, slug="docs", **members):
        revision = self.call("GET", f"/inventory/{slug}")["site"]["revision"]
        files = {"index.html": f"<p>Welcome to the {text} edition\n".encode()}
        self.do(self.api.publish, files, revision, slug=slug, **members).raise_for_status()

    def preview(self, text):
        files = {"index.html": f"<p>Welcome to the {text} edition\n".encode()}
        self.do(self.api.preview, "pr-1", files).raise_for_status()

    def protect(self, password):
        self.call("PUT", "/sites/docs/password", {"password": password})

    def events(self):
        return self.call("GET", "/sites/docs/activity")["events"]

    def live(self):
        return self.do(self.api.visit).text


@pytest.fixture
def desk(tmp_path, clock, monkeypatch, scrypts):
    with start_blocking_portal() as portal, ExitStack() as running:
        desk = Desk(portal, running, tmp_path, clock)
        monkeypatch.setenv("SITEGATE_TOKEN", desk.api.token)
        yield desk


@pytest.fixture
def docs(desk):
    """The desk, with two versions of `docs` and a preview."""
    desk.publish("first", label="The start", commit="c0ffee" * 6)
    desk.publish("second")
    desk.preview("next")
    return desk


@pytest.fixture
def page(browser, desk):
    """A tab without scripts."""
    with browser.new_context(java_script_enabled=False) as context:
        context.set_default_timeout(20_000)
        yield context.new_page()
