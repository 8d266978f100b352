"""How long, and how much, a connection may make the server wait and hold."""

from dataclasses import dataclass

MAX_HEAD_BYTES = 32 * 1024
MAX_PIPELINED = 128


@dataclass(frozen=True)
class Deadlines:
    """In seconds. They are checked once a `tick`, and so may be met up to one late."""

    head: float = 10  # to send a whole request head
    stall: float = 30  # to send, or to read, any more of a body
    idle: float = 75  # between requests; above the 60 s that load balancers tend to use
    drain: float = 20  # to finish, once the server is told to stop
    tick: float = 1
