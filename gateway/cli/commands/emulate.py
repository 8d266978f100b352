"""`sitegate emulate`."""

import os
import signal
from typing import Annotated

import typer

from gateway.client.output import note, result
from gateway.errors import CommandError
from signer.signing import MIN_SECRET_LENGTH


def emulate(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="To listen on; 0 picks any.")] = 8787,
    strict: Annotated[
        bool, typer.Option("--strict", help="Answer as the Worker's proxy does where it differs.")
    ] = False,
) -> None:
    """Run a throwaway gateway for an API server's tests.

    It can inject faults and move its clock. It prints its address, and takes its secret from
    OBJECT_PROXY_SECRET, or else makes one and prints that too.
    """
    from gateway.emulator import Emulator

    secret = os.environ.get("OBJECT_PROXY_SECRET")
    if secret and len(secret) < MIN_SECRET_LENGTH:
        raise CommandError(f"OBJECT_PROXY_SECRET needs at least {MIN_SECRET_LENGTH} characters")
    # The emulator's threads inherit this mask, so the signals are left for `sigwait`.
    stop_signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    with Emulator(strict=strict, secret=secret, port=port) as emulator:
        result(emulator.url)
        if not secret:
            result(f"OBJECT_PROXY_SECRET={emulator.secret}")
        signal.sigwait(stop_signals)
        try:
            emulator.clear_faults()
        except AssertionError as unfired:
            note(str(unfired))
