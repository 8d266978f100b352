"""`sitegate emulate`."""

import os
import signal

from click import IntRange

from gateway.cli.declare import command, option
from gateway.client.output import note, result
from gateway.errors import CommandError
from signer.signing import MIN_SECRET_LENGTH


@command()
def emulate(
    port: int = option(
        "--port PORT", "To listen on; 0 picks any.", type=IntRange(0, 65_535), default=8787
    ),
    strict: bool = option("--strict", "Answer as the Worker's proxy does where it differs."),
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
