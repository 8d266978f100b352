"""HTTP Basic authentication for private sites.

A worker runs scrypt until it has seen a site's right password, and from then on compares a keyed
hash. Guesses are therefore limited by client, and a client that has guessed too often is refused
even with the right password. It could otherwise go on guessing, and watch for the answer to change.

Many visitors may be one client, so the right password also sets a cookie, which admits its holder
whatever others guess. It signs the hash's salt, and so ends when the password is set again.
"""

import asyncio
import base64
import hmac
import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from ipaddress import ip_network
from secrets import token_bytes
from typing import NamedTuple

from cachetools import LRUCache

from gateway.concurrency import Semaphores
from gateway.public.cache import NotLoaded
from gateway.public.dead_ends import notice
from gateway.public.request import Visit, cookies_named, set_cookie
from gateway.site.mac import Mac
from gateway.site.password import PasswordHash, normalized
from gateway.web import Response, Sender, forwarded_for

FREE_GUESSES = 10
SECONDS_PER_GUESS = 6

_MAX_SITES = 10_000
_MAX_CLIENTS = 20_000
_MAX_WAITING_CLIENTS = 32
_MAX_HOPS_LENGTH = 400  # Only the last few hops can be trusted.
_COOKIE = b"__Host-sitegate-password"
_NEEDED = "This site needs a password. Any user name will do."
_WRONG = "The password was wrong. Any user name will do."
_CHALLENGE = (b"www-authenticate", b'Basic realm="Private site", charset="UTF-8"')

# One thread of its own keeps guesses from taking more than one core, or other visitors' threads.
_THREAD = ThreadPoolExecutor(1, "passwords")


class _Guesser(NamedTuple):
    paid_off_at: float  # Each guess puts this `SECONDS_PER_GUESS` further off.
    last_guess: bytes


class _Check(NamedTuple):
    network: str
    verdict: asyncio.Task[bool]


class Passwords:
    def __init__(
        self,
        secrets: Sequence[str],
        client_address: Callable[[str, str], str],
        clock: Callable[[], float],
    ) -> None:
        """`client_address` finds the client from the peer and its `X-Forwarded-For`."""
        self._client_address = lru_cache(4096)(
            lambda peer, hops: _network_of(client_address(peer, hops))
        )
        self._clock = clock
        self._cookies = Mac(secrets, "password-cookie")
        self._key = token_bytes(32)
        # Every key starts with a hash's salt, which stands for one password of one site.
        self._right = LRUCache[str, bytes](_MAX_SITES)
        self._wrong = LRUCache[tuple[str, bytes], bool](_MAX_CLIENTS)
        self._guessers = LRUCache[tuple[str, str], _Guesser](_MAX_CLIENTS)
        self._under_way: dict[tuple[str, bytes], _Check] = {}
        self._turns = Semaphores()
        self._locked_until = 0.0  # After this time no client is locked out of any site.

    def refusal(self, stored: PasswordHash, visit: Visit) -> Response | None:
        """Returns None if the visit has the cookie or the password. It may raise `NotLoaded`."""
        if not self._has_cookie(stored, visit.sender) and (refused := self._judge(stored, visit)):
            return refused
        # A holder gets it again, so that one replay serves those with and without it.
        visit.set_cookies |= {set_cookie(_COOKIE, self._cookies.sign(stored.salt.encode()))}
        return None

    def replay_guard(self, stored: PasswordHash, admitted: Visit) -> Callable[[Sender], bool]:
        """Returns a test of whether the same request would be admitted from another sender."""
        has_password = self._is_known_right(stored, self._digest(_password_in(admitted)))

        def admits(sender: Sender) -> bool:
            if has_password and not self._is_locked_out(stored, sender):
                return True
            return self._has_cookie(stored, sender)

        return admits

    def _has_cookie(self, stored: PasswordHash, sender: Sender) -> bool:
        return self._cookies.accepts(stored.salt.encode(), *cookies_named(_COOKIE, sender[1]))

    def _is_locked_out(self, stored: PasswordHash, sender: Sender) -> bool:
        if self._clock() >= self._locked_until:
            return False
        return self._seconds_to_wait((stored.salt, self._client(sender))) > 0

    def _is_known_right(self, stored: PasswordHash, guess: bytes) -> bool:
        return hmac.compare_digest(self._right.get(stored.salt, b""), guess)

    def _digest(self, password: str) -> bytes:
        return hmac.digest(self._key, normalized(password), "sha256")

    def _judge(self, stored: PasswordHash, visit: Visit) -> Response | None:
        """Returns None if the password is right. It raises `NotLoaded` if that takes scrypt."""
        if not (password := _password_in(visit)):
            return _challenge(visit, _NEEDED)
        guess, network = self._digest(password), self._client(visit.sender)
        client, check = (stored.salt, network), (stored.salt, guess)
        if check in visit.loaded:
            return None if visit.loaded[check] else _challenge(visit, _WRONG)
        if seconds := self._seconds_to_wait(client):
            return _too_many(visit, seconds)
        if self._is_known_right(stored, guess):
            return None
        if stored.salt in self._right or check in self._wrong:
            self._count(client, guess)
            return _challenge(visit, _WRONG)
        if check not in self._under_way:
            if not self._has_room_for(network):
                return _too_many(visit, SECONDS_PER_GUESS)
            task = asyncio.create_task(self._check(stored, password, guess, network))
            self._under_way[check] = _Check(network, task)
        # It is counted before its verdict, so that many guesses at once cannot pass the limit.
        self._count(client, guess)
        raise NotLoaded({check: partial(asyncio.shield, self._under_way[check].verdict)})

    def _client(self, sender: Sender) -> str:
        peer, lines = sender
        hops = forwarded_for(lines)[-_MAX_HOPS_LENGTH:]
        return self._client_address(peer[0] if peer else "127.0.0.1", hops)

    def _seconds_to_wait(self, client: tuple[str, str]) -> int:
        guesser = self._guessers.get(client)
        return max(0, math.ceil(_unlocked_at(guesser) - self._clock())) if guesser else 0

    def _count(self, client: tuple[str, str], guess: bytes) -> None:
        """Counts a guess. A repeat is free, as a browser sends an old password for each file."""
        paid_off_at, last_guess = self._guessers.get(client) or (0, b"")
        if guess != last_guess:
            guesser = _Guesser(max(paid_off_at, self._clock()) + SECONDS_PER_GUESS, guess)
            self._guessers[client] = guesser
            self._locked_until = max(self._locked_until, _unlocked_at(guesser))

    def _has_room_for(self, network: str) -> bool:
        waiting = Counter(check.network for check in self._under_way.values())
        if network in waiting:
            return waiting[network] < FREE_GUESSES
        return len(waiting) < _MAX_WAITING_CLIENTS

    async def _check(self, stored: PasswordHash, password: str, guess: bytes, network: str) -> bool:
        try:
            # Clients take turns, so that nobody waits behind all of another's guesses.
            async with self._turns.of(network):
                is_right = await asyncio.wrap_future(_THREAD.submit(stored.matches, password))
        finally:
            del self._under_way[stored.salt, guess]
        if is_right:
            self._right[stored.salt] = guess
        else:
            self._wrong[stored.salt, guess] = True
        return is_right


def _unlocked_at(guesser: _Guesser) -> float:
    return guesser.paid_off_at - (FREE_GUESSES - 1) * SECONDS_PER_GUESS


def _password_in(visit: Visit) -> str:
    try:
        credentials = base64.b64decode(visit.headers.get(b"authorization", b""))
        return credentials.partition(b":")[2].decode()
    except ValueError:
        return ""


def _network_of(address: str) -> str:
    """Returns an IPv4 address, or the /64 that comes with any one IPv6 address."""
    return str(ip_network((address, 64), strict=False)) if ":" in address else address


def _challenge(visit: Visit, text: str) -> Response:
    reply = notice(visit.headers, 401, "unauthorized", text)
    reply.headers.append(_CHALLENGE)
    return reply


def _too_many(visit: Visit, seconds: int) -> Response:
    reply = notice(
        visit.headers, 429, "too_many_guesses", "Too many wrong passwords. Try again shortly."
    )
    reply.headers.append((b"retry-after", b"%d" % seconds))
    return reply
