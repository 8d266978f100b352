"""Each command's help is whole, fits a terminal of 80 columns, and has examples that parse."""

import re
import shlex

import pytest

from gateway.cli.help import sections_of
from gateway.cli.main import command_line
from tests.support.processes import sitegate

ROOT = command_line()


def commands_in(command, path=()):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands_in(each, (*path, name))


COMMANDS = dict(commands_in(ROOT))


@pytest.fixture
def help_of(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")

    def help_of(*path):
        ROOT.main([*path, "--help"], "sitegate", standalone_mode=False)
        return capsys.readouterr().out

    return help_of


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_is_whole_and_plain(help_of, path):
    text, command = help_of(*path), COMMANDS[path]
    assert max(map(len, text.splitlines())) < 80
    assert not re.search(r"…|<\w+>|<=|\d{7}|None|[{}]", text)
    for parameter in command.params:
        assert parameter.help.endswith("."), parameter.name
        for name in (each for each in parameter.opts if each.startswith("-")):
            assert re.search(rf" {name}[ ,\n]", text)
    for entries in sections_of(command).values():
        assert all(words in " ".join(text.split()) for _, words in entries)


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_examples_are_valid(help_of, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.txt").touch()
    examples = re.findall(r"^  sitegate ((?!COMMAND)[^<#\n]+)", help_of(*path), re.MULTILINE)
    for words in map(shlex.split, examples):
        depth = 2 if tuple(words[:2]) in COMMANDS else 1
        COMMANDS[tuple(words[:depth])].make_context("sitegate", words[depth:]).close()
    assert examples or path not in [("publish",), ("serve",), ("rollback",), ("token", "create")]


def test_commands_are_grouped_with_the_everyday_ones_first():
    text = sitegate("--help", env={"COLUMNS": "80"}).stdout
    assert "Every day:\n  publish " in text
    assert text.index("\n  rollback ") < text.index("operator") < text.index("\n  api ")
    assert re.findall(r"^  (\w+)  ", text, re.MULTILINE) == [*ROOT.commands]


def test_no_secret_is_an_option():
    names = (name for each in COMMANDS.values() for it in each.params for name in it.opts)
    assert not any("secret" in name for name in names)
