"""What `--help` prints: options and commands under headings, with no Python types.

A docstring's first line sums its command up, and a paragraph that starts with `sitegate ` holds
examples.
"""

import inspect
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

_MAX_WIDTH = 100
_MAX_NAME = 22  # The text of a longer name starts on the next line.

Entries = list[tuple[str, str]]  # names, each with its text


class Option(click.Option):
    def __init__(self, *arguments: Any, heading: str = "Options", **more: Any) -> None:
        super().__init__(*arguments, **more)
        self.heading = heading


class Command(click.Command):
    heading = "Commands"

    def get_help(self, ctx: click.Context) -> str:
        return "\n\n".join(_paragraphs(self, ctx))

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        arguments = [_name_of(each) for each in self.params if isinstance(each, click.Argument)]
        return ["COMMAND", "..."] if isinstance(self, Group) else [*arguments, "[OPTIONS]"]


class Group(Command, click.Group):
    pass


def sections_of(command: Any) -> dict[str, Entries]:
    """Returns a command's subcommands, arguments and options, by heading."""
    sections: dict[str, Entries] = defaultdict(list)
    for name, each in getattr(command, "commands", {}).items():
        sections[each.heading].append((name, each.help.partition("\n")[0]))
    for each in command.params:
        sections[getattr(each, "heading", "Arguments")].append((_name_of(each), _text_of(each)))
    return sections


def _name_of(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        value = parameter.metavar + ("..." if parameter.nargs == -1 else "")
        return str(value) if parameter.required else f"[{value}]"
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar}"


def _text_of(parameter: Any) -> str:
    default = getattr(parameter, "show_default", None) or parameter.to_info_dict()["default"]
    facts = {
        "required": parameter.required and parameter.param_type_name == "option",
        "can be repeated": parameter.multiple,
        f"default: {default}": default,
        f"${parameter.envvar}": parameter.envvar,
    }
    told = "; ".join(fact for fact, holds in facts.items() if holds)
    return f"{parameter.help} [{told}]" if told else parameter.help


def _paragraphs(command: Command, ctx: click.Context) -> Iterator[str]:
    width = max(50, min(shutil.get_terminal_size().columns, _MAX_WIDTH)) - 1

    def wrapped(text: str, start: str = "") -> str:
        indents: Any = {"initial_indent": start, "subsequent_indent": " " * len(start)}
        return textwrap.fill(text, width, break_on_hyphens=False, **indents)

    yield command.get_usage(ctx)
    for text in inspect.cleandoc(command.help or "").split("\n\n"):
        yield textwrap.indent(text, "  ") if text.startswith("sitegate ") else wrapped(text)
    sections = sections_of(command)
    names = (name for entries in sections.values() for name, _ in entries)
    column = max((len(name) for name in names if len(name) <= _MAX_NAME), default=0)
    for heading, entries in sections.items():
        lines = [f"{heading}:"]
        for name, text in entries:
            if len(name) > column:
                lines.append(f"  {name}")
                name = ""
            lines.append(wrapped(text, f"  {name:{column}}  "))
        yield "\n".join(lines)
