"""Parsing arguments and running a command, which is a dataclass of options with a `run` method."""

import gc
import inspect
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import TYPE_CHECKING, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from relaycli import __version__
from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.help_layout import COMMAND_GROUPS, SUMMARIES, GroupedHelp
from relaycli.cli.shortcuts import skip_pydantic_plugins
from relaycli.core.plumbing.text import is_phrase

if TYPE_CHECKING:
    from typer._click import Command as ClickCommand
    from typer._click import Context, HelpFormatter, Parameter

_HELP = """Run recipes and chats on any language model, record each call, replay it with no key.

Start with:  relay "What is the capital of France?"
"""
_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _register(app: typer.Typer, name: str, command: type, summary: str = "") -> None:
    parameters = inspect.signature(command).parameters
    own_first = [field for kind in command.__mro__ for field in inspect.get_annotations(kind)]
    ordered = []
    groups = {}
    for field in dict.fromkeys(own_first):
        declaration = get_args(parameters[field].annotation)[-1]
        if isinstance(declaration, FlagsOf):
            groups[field] = declaration.parameters()
            ordered.extend(groups[field])
        else:
            ordered.append(parameters[field])

    def callback(**options: object) -> None:
        for field, flags in groups.items():
            options[field] = {flag.name: options.pop(flag.name) for flag in flags}
        gc.freeze()  # What has been imported stays, so no collection need look at it.
        # A tool or a library that prints must not get into the answer.
        with redirect_stdout(sys.stderr):
            raise typer.Exit(command(**options).run() or 0)

    callback.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in ordered}
    # Options that follow another program's name are that program's.
    settings = {"allow_interspersed_args": not hasattr(command, "takes_command_line")}
    app.command(
        name,
        cls=GroupedHelp,
        help=f"{summary}\n\n{inspect.getdoc(command)}".strip(),
        context_settings=_CONTEXT_SETTINGS | settings,
    )(callback)


def load_command(name: str) -> "ClickCommand":
    """Import a command. Its module has a `Command`, or `SUBCOMMANDS` with `list` as the default."""
    module = import_module(f"relaycli.cli.commands.{name}")
    skip_pydantic_plugins()  # Before the options are parsed, for which typer uses pydantic too.
    app = typer.Typer(
        name=name,
        help=SUMMARIES[name],
        cls=_Subcommands,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings=_CONTEXT_SETTINGS,
    )
    if subcommands := getattr(module, "SUBCOMMANDS", None):
        for subname, command in subcommands.items():
            _register(app, subname, command)
    else:
        _register(app, name, module.Command, SUMMARIES[name])
    command = typer.main.get_command(app)
    for parameter in command.params:
        if not parameter.required:
            _convert_only_if_given(parameter)
    return command


def _convert_only_if_given(parameter: "Parameter") -> None:
    """Keep typer from building a validator for an option that is left out. `run` has dozens."""
    convert = parameter.process_value

    def process_value(ctx: "Context", value: object) -> object:
        return None if value is None else convert(ctx, value)

    parameter.process_value = process_value  # type: ignore[method-assign]


class _Subcommands(TyperGroup):
    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        names_no_subcommand = not args or (
            args[0].startswith("-") and args[0] not in ctx.help_option_names
        )
        if names_no_subcommand and "list" in self.commands:
            args = ["list", *args]
        return super().parse_args(ctx, args)


class _LazyCommands(TyperGroup):
    def get_command(self, ctx: "Context", cmd_name: str) -> "ClickCommand | None":
        return load_command(cmd_name) if cmd_name in SUMMARIES else None

    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        width = max(map(len, SUMMARIES))
        for title, commands in COMMAND_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


def is_question(arguments: list[str]) -> bool:
    """Whether `run` was left out before a phrase, or before options and a phrase."""
    if not arguments or arguments[0] in ("-h", "--help", "--version", *SUMMARIES):
        return False
    if not arguments[0].startswith("-"):
        return is_phrase(arguments[0])
    if not SUMMARIES.keys().isdisjoint(arguments):
        return False
    return any(is_phrase(each) or each in ("-c", "--continue") for each in arguments)


def dispatch(arguments: list[str]) -> int:
    """Parse the arguments and run their command. Return its exit code."""
    if arguments == ["--version"]:
        typer.echo(f"relay {__version__}")
        return 0
    if is_question(arguments):
        arguments = ["run", *arguments]
    root = _LazyCommands(
        name="relay",
        commands=[TyperCommand(name) for name in SUMMARIES],  # Stand-ins, for "did you mean".
        help=_HELP,
        epilog="`relay COMMAND --help` has a command's options, and `relay --version` the version.",
        rich_markup_mode=None,
        no_args_is_help=True,
        context_settings=_CONTEXT_SETTINGS,
    )
    try:
        with root.make_context("relay", arguments) as context:
            root.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        if "extra arg" in str(error):
            example = """relay "What is this?" -f '*.py'"""
            typer.echo(f"A question goes in quotes, and so does a glob: {example}", err=True)
        elif "No such command" in str(error) and "Did you mean" not in str(error):
            typer.echo(
                'To ask a model, give it a few words in quotes: relay "What is this?"', err=True
            )
        return error.exit_code
    return 0
