"""Declaring commands. Each parameter has a default that says where its value comes from.

@command()
def greet(name: str = argument("NAME", "Whom."), loud: bool = option("--loud", "Shout.")): ...
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import click

from gateway.cli.help import Command, Group, Option

Handler = Callable[..., Any]


class _Declared(NamedTuple):
    """Parameters of the command line, and how to make one value of what was typed for them."""

    parameters: list[click.Parameter]
    read: Callable[[Mapping[str, Any]], Any]


def argument(name: str, text: str, **more: Any) -> Any:
    return _single(click.Argument([name], metavar=name, help=text, **more))


def option(usage: str, text: str, **more: Any) -> Any:
    """Declares an option by its usage, such as `--label TEXT`."""
    names = [word for word in usage.split() if word.startswith("-")]
    metavar = next((word for word in usage.split() if word not in names), None)
    return _single(Option(names, help=text, metavar=metavar, is_flag=not metavar or None, **more))


def setting(usage: str, text: str, **more: Any) -> Any:
    """Declares an option that is also a `SITEGATE_*` variable."""
    variable = usage.split()[0].removeprefix("--").replace("-", "_").upper()
    return option(usage, text, envvar=f"SITEGATE_{variable}", **more)


def _single(parameter: click.Parameter) -> _Declared:
    return _Declared([parameter], itemgetter(parameter.name))


def built_by(build: Handler, /, **parts: Any) -> Any:
    """Declares the value that `build` makes of other declared ones."""
    return _Declared(
        [*dict.fromkeys(each for part in parts.values() for each in part.parameters)],
        lambda typed: build(**{name: part.read(typed) for name, part in parts.items()}),
    )


def command(group: Group | None = None, name: str = "") -> Callable[[Handler], Command]:
    """Makes a command of a function, whose docstring is its help.

    A coroutine function may be given async context managers, which are open while it runs.
    """

    def declare(handler: Handler) -> Command:
        parts = {each.name: each.default for each in inspect.signature(handler).parameters.values()}
        is_async = inspect.iscoroutinefunction(handler)
        run = built_by(partial(_run_async, handler) if is_async else handler, **parts)
        made = Command(name or handler.__name__, params=run.parameters, help=handler.__doc__)
        made.callback = lambda **typed: run.read(typed)
        if group:
            group.add_command(made)
        return made

    return declare


def _run_async(handler: Handler, /, **values: Any) -> None:
    async def run() -> None:
        async with AsyncExitStack() as resources:
            for name, value in values.items():
                if isinstance(value, AbstractAsyncContextManager):
                    values[name] = await resources.enter_async_context(value)
            await handler(**values)

    asyncio.run(run())
