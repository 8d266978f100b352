"""One request pattern against one server."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from loadtests.bench.servers import LOAD_CORE, on_core


@dataclass
class Load:
    url: str
    paths: Sequence[str]
    headers: Mapping[str, str] = field(default_factory=dict)
    method: str = "GET"
    connections: int = 64
    misses: bool = False  # every answer should be a 404; otherwise none may be an error
    sent: int = 0  # so that each run carries on through `paths` where the last one stopped

    def expect(self, status: int, body: bytes) -> "Load":
        """wrk counts any 2xx or 3xx, so look at a real answer first."""
        headers = {"accept-encoding": "identity", **self.headers}
        reply = httpx.get(self.url + self.paths[-1], headers=headers)
        if (reply.status_code, reply.content) != (status, body):
            raise SystemExit(
                f"{reply.url} gave {reply.status_code} with {len(reply.content)} bytes"
            )
        return self

    def rate(self, seconds: int) -> float:
        """Requests a second."""
        command = ["wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=10s"]
        command += [f"-H{name}: {value}" for name, value in self.headers.items()]
        with tempfile.NamedTemporaryFile("w") as listing, on_core(LOAD_CORE):
            if len(self.paths) == 1:
                command.append(self.url + self.paths[0])
            else:
                print(*self.paths, sep="\n", file=listing, flush=True)
                script = str(Path(__file__).with_name("cycle.lua"))
                command += ["-s", script, self.url, "--", listing.name, str(self.sent), self.method]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        requests = _figure(r"(\d+) requests in", report)
        failures = _figure(r"Non-2xx or 3xx responses: (\d+)", report)
        if "Socket errors" in report or failures != (requests if self.misses else 0):
            raise SystemExit(f"wrk saw errors:\n{report}")
        self.sent += int(requests) + self.connections + 1
        return _figure(r"Requests/sec: +([\d.]+)", report)


def _figure(pattern: str, report: str) -> float:
    match = re.search(pattern, report)
    return float(match[1]) if match else 0
