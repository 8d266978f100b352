"""One request pattern against one server."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import httpx

from loadtests.bench.servers import LOAD_CORE, on_core

_CHECKED = 200


class Request(NamedTuple):
    path: str
    headers: Mapping[str, str] = {}
    status: int = 200
    body: bytes | None = None  # This is the decoded body to expect, unless any will do.

    def __str__(self) -> str:
        return "\t".join([self.path, *(f"{name}: {value}" for name, value in self.headers.items())])


class Run(NamedTuple):
    requests_a_second: float
    bytes_a_response: float  # This counts the head too. It is 0 for a load of only one request.


@dataclass
class Load:
    url: str
    requests: Sequence[Request]
    headers: Mapping[str, str] = field(default_factory=dict)  # Every request has these.
    method: str = "GET"
    connections: int = 64
    sent: int = 0  # Each run carries on through `requests` where the last one stopped.

    def checked(self) -> "Load":
        """wrk looks at little more than the status, so some real answers are looked at first."""
        with httpx.Client(base_url=self.url, verify=False) as http:
            for path, own, status, body in self.requests[-_CHECKED:]:
                reply = http.get(
                    path, headers={"accept-encoding": "identity", **self.headers, **own}
                )
                if reply.status_code != status or body not in (None, reply.content):
                    size = len(reply.content)
                    raise SystemExit(f"{reply.url} gave {reply.status_code} with {size} bytes")
        return self

    def run(self, seconds: int) -> Run:
        command = ["wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=10s"]
        is_single = len(self.requests) == 1
        headers = {**self.headers, **(self.requests[0].headers if is_single else {})}
        command += [f"-H{name}: {value}" for name, value in headers.items()]
        with tempfile.NamedTemporaryFile("w") as listing, on_core(LOAD_CORE):
            if is_single:
                command.append(self.url + self.requests[0].path)
            else:
                print(*self.requests, sep="\n", file=listing, flush=True)
                script = str(Path(__file__).with_name("cycle.lua"))
                command += ["-s", script, self.url, "--", listing.name, str(self.sent), self.method]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        count = int(_figure(r"(\d+) requests in", report))
        self._check_errors(report, count)
        self.sent += count + self.connections + 1
        size = _figure(r"Bytes read: (\d+)", report) / count
        return Run(_figure(r"Requests/sec: +([\d.]+)", report), size)

    def _check_errors(self, report: str, count: int) -> None:
        """Up to one request on each connection was unanswered at the end, and may be a miss."""
        requests, start = self.requests, self.sent + 1
        misses = sum(requests[n % len(requests)].status >= 400 for n in range(start, start + count))
        slack = self.connections if 0 < misses < count else 0
        errors = _figure(r"Non-2xx or 3xx responses: (\d+)", report)
        if "Socket errors" in report or not count or abs(errors - misses) > slack:
            raise SystemExit(f"wrk saw errors, where {misses} misses were expected:\n{report}")


def _figure(pattern: str, report: str) -> float:
    match = re.search(pattern, report)
    return float(match[1]) if match else 0
