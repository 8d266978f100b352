"""The installed `sitegate` command, run as a user runs it."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, CompletedProcess
from tempfile import TemporaryDirectory, TemporaryFile

from signer import Signer, StorageClient
from tests.support.forks import Fork, can_fork

SITEGATE = Path(sys.executable).with_name("sitegate")


def spawn(command, **options):
    return subprocess.Popen(command, start_new_session=True, **options)


def fork_or_spawn(command, *, env, stdin, stdout, stderr, **options):
    """Forks, unless the options or the environment need a new interpreter."""
    start = Fork if can_fork(env) and options.keys() <= {"cwd"} else spawn
    return start(command, env=env, stdin=stdin, stdout=stdout, stderr=stderr, **options)


def sitegate(*arguments, env=None, cwd=None, stdin=None, timeout=120, start=fork_or_spawn):
    command, env = [SITEGATE, *map(str, arguments)], os.environ | (env or {})
    with TemporaryFile("w+") as given, TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        given.write(stdin or "")
        given.seek(0)
        process = start(command, env=env, cwd=cwd, stdin=given, stdout=out, stderr=err)
        try:
            process.wait(timeout)
        finally:
            process.kill()
            process.wait()
        out.seek(0)
        err.seek(0)
        return CompletedProcess(command, process.returncode, out.read(), err.read())


class Terminal:
    """Runs commands inside the folder, where the pending file is nearest to being published."""

    def __init__(self, folder, url, token):
        self.folder = folder
        self._env = os.environ | {"SITEGATE_URL": url, "SITEGATE_TOKEN": token}

    async def run(self, *arguments):
        self.process = await asyncio.create_subprocess_exec(
            SITEGATE, *arguments, stdout=PIPE, stderr=PIPE, env=self._env, cwd=self.folder
        )
        output = await asyncio.wait_for(self.process.communicate(), 60)
        return CompletedProcess(arguments, self.process.returncode, *map(bytes.decode, output))

    async def publish(self, *arguments):
        return await self.run("publish", ".", "--include-hidden", "*", *arguments)

    def edit(self, body):
        (self.folder / "index.html").write_bytes(body)

    def pending(self):
        files = self.folder.glob(".sitegate/pending-*")
        return [body for _, body in (json.loads(file.read_text()) for file in files)]


def wait_for(look):
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def children_of(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True)
    return [int(child) for child in found.stdout.split()]


class ServerProcess:
    def __init__(
        self, data, *arguments, env=None, command=SITEGATE, verb="serve", start=spawn, **options
    ):
        self.data = data
        self._logs = TemporaryDirectory()
        self._stdout, self._stderr = (Path(self._logs.name, name) for name in ("out", "err"))
        with (
            Path(os.devnull).open() as stdin,
            self._stdout.open("w") as stdout,
            self._stderr.open("w") as stderr,
        ):
            self.process = start(
                [command, verb, "--port", "0", "--data", data, *map(str, arguments)],
                stdout=stdout,
                stderr=stderr,
                env=os.environ | (env or {}),
                **{"stdin": stdin} | options,
            )

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def wait_until_listening(self):
        self.url = self._await_line(r"Listening on (\S+)\n", lambda: self.stderr)
        self.port = int(self.url.rpartition(":")[2])
        return self

    def site_url(self):
        return self._await_line(r"(http\S+/)\n", lambda: self.stdout)

    def signer(self):
        return Signer((self.data / "secret").read_text().strip())

    def token(self):
        return (self.data / "token").read_text().strip()

    def storage(self):
        return StorageClient(self.url, self.signer())

    def workers(self):
        return children_of(self.process.pid)

    def children(self):
        """The processes that the workers have started."""
        return [pid for worker in self.workers() for pid in children_of(worker)]

    def peak_mib(self):
        """The most memory that the only worker has had."""
        (worker,) = self.workers()
        status = Path(f"/proc/{worker}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        if self.process.poll() is None:
            for leader in (self.process.pid, *self.workers(), *self.children()):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(leader, signal.SIGKILL)
        self.process.wait(60)

    def close(self):
        self.kill()
        self._logs.cleanup()

    def _await_line(self, pattern, text):
        def look():
            assert self.process.poll() is None, self.stderr
            return re.search(pattern, text())

        return wait_for(look)[1]
