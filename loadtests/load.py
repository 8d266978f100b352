"""Starts a gateway and runs the Locust scenarios against it. Run it with `make load`."""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.processes import ServerProcess

SCENARIOS = {
    "visitors": ["Visitor"],
    "signed": ["Storer"],
    "mixed": ["Visitor", "Storer", "Republisher"],
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make load ARGS=")
    parser.add_argument("--scenario", choices=SCENARIOS, action="append", help="default: all")
    parser.add_argument("--quick", action="store_true", help="seconds instead of minutes")
    options = parser.parse_args()
    seconds, sites = (8, 50) if options.quick else (75, 500)  # a full run outlasts a head's 60 s
    env = {"OBJECT_PROXY_SECRET": secrets.token_hex(), "LOAD_SITES": str(sites)}
    Path("reports").mkdir(exist_ok=True)

    with (
        tempfile.TemporaryDirectory() as data,
        closing(ServerProcess(Path(data), "--workers", 2, env=env)) as gateway,
    ):
        url = gateway.wait_until_listening().url
        for name in options.scenario or SCENARIOS:
            command = [sys.executable, "-m", "locust", "-f", "loadtests/locustfile.py"]
            command += ["--headless", "--only-summary", "--loglevel=WARNING", f"--host={url}"]
            command += ["--users=50", "--spawn-rate=50", f"--run-time={seconds}"]
            command += ["--stop-timeout=30", f"--html=reports/{name}.html", *SCENARIOS[name]]
            print(f"\n{name}: reports/{name}.html", flush=True)
            if subprocess.run(command, env=os.environ | env, timeout=seconds + 300).returncode:
                sys.exit(f"The {name} scenario failed.\n{gateway.stderr}")
        if gateway.stop() or "Traceback" in gateway.stderr:
            sys.exit(gateway.stderr)


main()
