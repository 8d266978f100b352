"""Starts `sitegate` by forking a process that has imported it, since imports are most of a start.

A fork runs the installed script, with its own session, streams, environment and exit status.
"""

import atexit
import gc
import os
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path


def _interpreter_settings(env):
    """Returns the variables that Python reads only as it starts."""
    prefixes = ("PYTHON", "LANG", "LC_", "TZ")
    return {name: value for name, value in env.items() if name.startswith(prefixes)}


_SERVER_ENV = {name: it for name, it in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def can_fork(env):
    """Returns whether a fork would behave as a new process with this environment does."""
    is_measured = "COVERAGE_PROCESS_CONFIG" in env
    return not is_measured and _interpreter_settings(env) == _interpreter_settings(_SERVER_ENV)


class Fork:
    """Has the methods of `subprocess.Popen` that the tests use. The streams are open files."""

    def __init__(self, command, *, stdin, stdout, stderr, env, cwd=None):
        self.args, self.returncode = command, None
        self._channel, theirs = Pipe()
        with theirs:
            descriptors = [each.fileno() for each in (theirs, stdin, stdout, stderr)]
            socket.send_fds(_fork_server(), [b"!"], descriptors)
        self._channel.send(([*map(str, command)], env, Path(cwd or ".").absolute()))
        self.pid = self._channel.recv()

    def poll(self, timeout=0):
        if self.returncode is None and self._channel.poll(timeout):
            with self._channel:
                self.returncode = self._channel.recv()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _fork_server():
    """Returns the socket of the process that is forked, which ends when the socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=_SERVER_ENV,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _import_commands():
    from gateway.cli.main import COMMANDS

    for modules in COMMANDS.values():
        for module in modules:
            import_module(f"gateway.cli.commands.{module}")
    import_module("gateway.supervisor")
    gc.freeze()  # A fork would otherwise copy each page that the collector visits.


def _fork_on_request(requests):
    """Returns only in a fork that is to run a command, with the descriptors that it was sent."""
    with requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                break
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        else:
            sys.exit()
    channel = Connection(descriptors[0])
    # Only a parent can learn an exit status, so this fork waits for a second one.
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):  # The test may have gone.
            channel.send(status)
        os._exit(0)
    return channel, descriptors[1:]


def _run_command(channel, streams):
    os.setsid()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with channel:
        sys.argv, env, cwd = channel.recv()
        channel.send(os.getpid())
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _import_commands()
    _run_command(*_fork_on_request(socket.socket(fileno=int(sys.argv[1]))))
