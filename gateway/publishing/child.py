"""The rendering process: one pickled job on standard input, and its outcome on standard output.

It ends when its input closes, and so with its parent, even one that was killed outright.
"""

import gc
import os
import pickle
import pkgutil
import signal
import sys
import threading

from gateway.render.errors import RenderError


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(max_seconds: int) -> None:
    signal.alarm(max_seconds)  # unhandled, so it kills even code that never releases the GIL
    os.nice(10)  # visitors come first
    gc.set_threshold(100_000)  # most of what a render makes lives until its end
    function, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_input, daemon=True).start()
    outcome: object
    try:
        outcome = pkgutil.resolve_name(function)(*arguments)
    except RenderError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # before the parent, at the end of the output, closes the input


if __name__ == "__main__":
    main(int(sys.argv[1]))
