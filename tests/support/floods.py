"""Clients that try to use up a worker's memory. Each flood lasts for the length of its block."""

import random
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx

from gateway.public.bodies import MAX_BODY_BYTES

HELD_FILES = 150


def flood_files():
    """Files of the largest size that is cached, and one that is streamed."""
    block = random.Random(0).randbytes(MAX_BODY_BYTES - 8)
    held = {f"{number}.bin": b"%8d%s" % (number, block) for number in range(HELD_FILES)}
    return held | {"streamed.bin": block * 8, "index.html": b"page"}


def get(path, *lines):
    return "\r\n".join([f"GET {path} HTTP/1.1", "host: x", *lines, "", ""]).encode()


# For each flood, the bytes that its clients send, given the root of a site with `flood_files`.
FLOODS = {
    "500 stalled readers of a range": lambda root: (
        [get(f"{root}0.bin", "range: bytes=1-") * 5] * 500
    ),
    "150 stalled readers of a file each": lambda root: [
        get(f"{root}{number}.bin") * 5 for number in range(HELD_FILES)
    ],
    "1,000 stalled readers of a stream": lambda root: [get(f"{root}streamed.bin")] * 1000,
    "500 unfinished heads of 7,900 headers": lambda root: [get(root, *["a:"] * 7900)[:-2]] * 500,
    "4,000 unfinished heads of 32 KiB": lambda root: (
        [get(root, *["ab: " + "c" * 120] * 250)[:-2]] * 4000
    ),
    "500 deep pipelines": lambda root: [get(f"{root}0.bin", *["ab: cd"] * 40) * 128] * 500,
}


@contextmanager
def flooding(server, requests):
    with ExitStack() as clients:
        for request in requests:
            client = clients.enter_context(socket.socket())
            # A small window and small segments keep the kernel from taking the answers itself.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
            with suppress(ConnectionError):
                client.connect(("127.0.0.1", server.port))
                client.sendall(request)
        httpx.get(f"{server.url}/readyz", timeout=60).raise_for_status()
        time.sleep(1)
        yield
