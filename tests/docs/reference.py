"""`make reference`: writes docs/commands.md from the commands' own help."""

import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path

from gateway.cli.help import sections_of
from gateway.cli.main import command_line

PAGE = Path(__file__).parents[2] / "docs/commands.md"

INTRODUCTION = """\
# Commands

`make reference` writes this page from what `sitegate COMMAND --help` prints.

A command prints its result on standard output, and all else on standard error. It exits with
status 1 if it fails or leaves any of its job undone, and with 2 after a usage error. A failure is
reported as text, even with `--json`."""

WIDELY_SHARED = 3  # What this many commands take is described before them all.
VARIABLE = re.compile(r" \[\$(\w+)\]$|; \$(\w+)(?=\]$)")


def runnable(command, name=""):
    """Yields each command that has no subcommands, by its whole name."""
    if not hasattr(command, "commands"):
        yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from runnable(each, f"{name} {word}".strip())


def parameters_of(command):
    """Returns the name and text of each argument and option, with its variable if it has one."""
    entries = (entry for section in sections_of(command).values() for entry in section)
    return {
        (name, VARIABLE.sub("", text)): "".join(*VARIABLE.findall(text)) if "$" in text else ""
        for name, text in entries
    }


def prose(text):
    """Sets options as code, where the help has not."""
    return re.sub(r"(`[^`]*`)|--[a-z][a-z0-9-]*", lambda found: found[1] or f"`{found[0]}`", text)


def mention(name, variable):
    return f"`{name}` (`${variable}`)" if variable else f"`{name}`"


def table(parameters):
    rows = [(mention(name, variable), prose(text)) for (name, text), variable in parameters.items()]
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    return "\n".join(["| Takes | Meaning |", "|---|---|", *(f"| {line} |" for line in lines)])


def wrapped(text):
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False)


def describe(name, command, shared, first_described):
    """Yields a command's paragraphs. It adds its own parameters to `first_described`."""
    yield f"### `{name}`"
    arguments = [each for each, _ in sections_of(command).get("Arguments", ())]
    yield f"`{' '.join(['sitegate', name, *arguments])}`"
    for text in inspect.cleandoc(command.help).split("\n\n"):
        yield f"```sh\n{text}\n```" if text.startswith("sitegate ") else wrapped(prose(text))

    own, elsewhere = {}, {}
    for key, variable in parameters_of(command).items():
        if key in shared:
            elsewhere.setdefault("[Shared](#shared)", []).append(f"`{key[0]}`")
        elif (first := first_described.setdefault(key, name)) != name:
            place = f"As for [`{first}`](#{first.replace(' ', '-')})"
            elsewhere.setdefault(place, []).append(mention(key[0], variable))
        else:
            own[key] = variable
    if own:
        yield table(own)
    for place, names in elsewhere.items():
        yield wrapped(f"{place}: {', '.join(names)}.")


def paragraphs():
    root = command_line()
    commands = dict(runnable(root))
    uses = Counter(item for each in commands.values() for item in parameters_of(each).items())
    commonest = {}  # A name has one meaning in the shared table.
    for ((name, text), variable), count in uses.most_common():
        if count >= WIDELY_SHARED:
            commonest.setdefault(name, ((name, text), variable))
    shared, first_described = dict(commonest.values()), {}
    groups = {
        heading: [name for name in commands if name.split()[0] in dict(entries)]
        for heading, entries in sections_of(root).items()
        if heading != "Options"
    }

    yield INTRODUCTION
    for heading, names in groups.items():
        links = ", ".join(f"[`{name}`](#{name.replace(' ', '-')})" for name in names)
        yield f"**{heading}:** {links}"
    yield "## Shared"
    yield table(shared)
    for heading, names in groups.items():
        yield f"## {heading}"
        for name in names:
            yield from describe(name, commands[name], shared, first_described)


def page():
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
