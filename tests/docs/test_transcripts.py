"""The `console` blocks of the manual, typed into a shell from top to bottom."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.needs import need

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent

# A reader leaves these commands running, and goes on in another terminal.
SERVERS = ("make run", "sitegate serve", "sitegate console")
# The other pages take for granted that a server is running.
WITH_A_SERVER = [("sitegate serve examples/hello", "…\nhttp://127.0.0.1:8787/p/3f9a1c7e/hello/\n")]
# Ids, ports, dates, durations and the sizes of records differ from one run to the next.
VARYING = re.compile(
    r"\b[0-9a-f]{8,}\b|(?<=:)\d{4,5}\b|\d{4}-\d\d-\d\d( \d\d:\d\d)?|\d+\.\d\ds.*|\d\.\d kB"
)


def transcript(page):
    """Each command on the page, with the output that is shown below it."""
    tokens = MarkdownIt().parse((ROOT / page).read_text())
    text = "".join(token.content for token in tokens if token.info == "console")
    return [step.split("\n", 1) for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def script(steps, results):
    """A shell script that leaves each command's output and exit status in `results`."""
    lines = ["trap 'trap : TERM; kill 0; wait' EXIT"]
    for number, (command, shown) in enumerate(steps):
        output, log = (f"'{results}/{number}.{suffix}'" for suffix in ("out", "log"))
        if command.startswith(SERVERS):
            # A server is ready once it has printed its last line, which ends in an address.
            ready = f"grep -qs '^{shown.splitlines()[-1].partition('://')[0]}://' {log}"
            lines.append(f"{command} >{log} 2>&1 &")
            lines.append(f"until {ready} || ! kill -0 $!; do sleep 0.1; done; cp {log} {output}")
        else:
            lines.append(f"{{ {command}; }} >{output} 2>&1")
        lines.append(f"echo $? >'{results}/{number}.status'")
    return "\n".join(lines)


def follow(page, home, before=(), path=os.environ["PATH"]):
    assert transcript(page)
    steps, results = [*before, *transcript(page)], home / "results"
    results.mkdir()
    # Nothing else is inherited, because `make test` leaves its own arguments in the environment.
    environment = {"PATH": path, "HOME": str(home), "SITEGATE_PORT": "0", "BROWSER": "true"}
    command = ["bash", "-c", script(steps, results)]
    # The shell gets a session of its own, so that `kill 0` reaches only what it has started.
    with subprocess.Popen(command, cwd=home, env=environment, start_new_session=True) as shell:
        try:
            shell.wait(120)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(shell.pid, signal.SIGTERM)

    for number, (command, shown) in enumerate(steps):
        printed = (results / f"{number}.out").read_text()
        assert matches(shown, printed), f"$ {command}\n{printed}\nbut {page} shows:\n{shown}"
        status = int((results / f"{number}.status").read_text())
        assert status == (1 if shown.startswith("sitegate: ") else 0), command


def matches(shown, printed):
    """A line that is only `…` stands for any number of lines."""
    shown, printed = (VARYING.sub("*", text) for text in (shown, printed))
    pattern = "(?:.*\n)*".join(map(re.escape, shown.split("…\n")))
    return re.fullmatch(pattern, printed) is not None


def install(environment):
    """Lend the programs that are under test, since installing them again needs a network."""
    programs = environment / "bin"
    programs.mkdir(parents=True)
    for name in ("sitegate", "pytest"):
        (programs / name).symlink_to(PROGRAMS / name)
    (programs / "activate").write_text(f"PATH='{programs}':$PATH\n")
    # These tell make that nothing is left to install.
    for name in ("bin/pip", ".run", ".dev"):
        (environment / name).touch()


def test_the_readme(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "gateway/emulator/plugin.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("hello", "notes", "api_server"):
        shutil.copytree(ROOT / "examples" / name, tmp_path / "examples" / name)
    install(tmp_path / ".venv")
    follow("README.md", tmp_path)


def test_the_tutorial(tmp_path):
    need(shutil.which("curl"), "curl on the PATH")
    version = subprocess.check_output(["curl", "--version"], text=True).split()[1]
    recent = [int(part) for part in version.split(".")[:2]] >= [7, 85]
    need(recent, "curl 7.85 or later, which resolves names under localhost")
    install(tmp_path / "sitegate-env")
    follow("docs/tutorial.md", tmp_path)


@pytest.mark.parametrize("page", ["managing", "stores", "protocol"])
def test_a_page_beside_a_server(tmp_path, page):
    need(shutil.which("curl"), "curl on the PATH")
    shutil.copytree(ROOT / "examples/hello", tmp_path / "examples/hello")
    follow(f"docs/{page}.md", tmp_path, WITH_A_SERVER, f"{PROGRAMS}:{os.environ['PATH']}")


def test_only_what_varies_may_differ():
    shown = "…\nRevision 1 at http://a--3f9a1c7e.localhost:8787/\n"
    assert matches(shown, "pip\nmake\nRevision 1 at http://a--0123abcd.localhost:40001/\n")
    assert not matches(shown, "Revision 2 at http://a--3f9a1c7e.localhost:8787/\n")
    assert not matches(shown, "Revision 1 at http://a--3f9a1c7e.localhost:8787/\nwarning\n")
    assert not matches("", "warning\n")
