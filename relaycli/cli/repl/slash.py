"""The chat's slash commands."""

import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from relaycli.chat.conversation import Conversation
from relaycli.cli.render import figures, output
from relaycli.cli.repl.view import status_line
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.text import counted, one_line
from relaycli.core.types import ModelMessage
from relaycli.engine.toolbox import tool_names
from relaycli.files.documents.reading import InputReader

# Not a path such as /etc/hosts, which is a message.
_COMMAND = re.compile(r"(/[a-zA-Z?]+)(?:\s+(.*))?", re.DOTALL)

ToSend = list[ModelMessage] | None


def _say(text: str) -> None:
    output.note(text, None)


async def _help(chat: Conversation, _: str) -> None:
    for name, command in COMMANDS.items():
        _say(f"{f'{name} {command.argument}':<22}{command.summary}")
    _say("Alt+Enter, or \\ before Enter, starts a new line.\nCtrl-C cancels a turn; Ctrl-D leaves.")


async def _model(chat: Conversation, target: str) -> None:
    if target:
        await chat.use_model(target)
    _say(f"Model: {chat.state.target}")


async def _system(chat: Conversation, text: str) -> None:
    if text:
        chat.state.system = None if text == "none" else text
    _say(f"System prompt: {chat.state.system or 'none'}")


async def _tools(chat: Conversation, names: str) -> None:
    if names:
        await chat.use_tools([] if names == "none" else names.replace(",", " ").split())
    for tool in chat.tools:
        _say(f"{tool.name}: {one_line(tool.description or '', 70)}")
    if not chat.tools:
        _say(f"No tools. Name some of: {', '.join(tool_names(chat.project.config))}")


async def _file(chat: Conversation, name: str) -> None:
    reader = InputReader(on_loss=lambda _, loss: output.warn(f"{name}: {loss}"))
    read = chat.attach(_path(name, "/file"), name, reader)
    shown = f"{name} ({counted(len(read), 'character')})" if isinstance(read, str) else read.label
    _say(f"{shown} goes with your next message.")


async def _retry(chat: Conversation, _: str) -> ToSend:
    return chat.retry_messages()


async def _undo(chat: Conversation, _: str) -> None:
    chat.undo()
    _say("The last turn is forgotten.")


async def _usage(chat: Conversation, _: str) -> None:
    turns = counted(len(chat.state.turn_starts), "turn")
    _say(figures.joined(status_line(chat), turns, counted(chat.run.budget.bill.calls, "call")))


async def _save(chat: Conversation, name: str) -> None:
    chat.export(_path(name, "/save"))
    _say(f"Saved. Play it with: relay replay {name}")


async def _clear(chat: Conversation, _: str) -> None:
    chat.clear()
    _say("The history is cleared.")


async def _exit(chat: Conversation, _: str) -> None:
    raise EOFError


def _path(name: str, command: str) -> Path:
    if not name:
        raise UsageError(f"{command} needs the name of a file")
    return Path(os.path.expanduser(name.strip("'\"")))  # noqa: PTH111 (Path's own raises for ~name)


class SlashCommand(NamedTuple):
    """A slash command, with its entry in `/help`."""

    run: Callable[[Conversation, str], Awaitable[ToSend]]
    argument: str
    summary: str


COMMANDS = {
    "/help": SlashCommand(_help, "", "List these commands"),
    "/model": SlashCommand(_model, "[TARGET]", "Show or change the model"),
    "/system": SlashCommand(_system, "[TEXT|none]", "Show or change the system prompt"),
    "/tools": SlashCommand(_tools, "[NAME...|none]", "Show or change the tools"),
    "/file": SlashCommand(_file, "PATH", "Send a file with the next message"),
    "/retry": SlashCommand(_retry, "", "Get a new answer to the last message"),
    "/undo": SlashCommand(_undo, "", "Forget the last turn"),
    "/usage": SlashCommand(_usage, "", "Show tokens and cost"),
    "/save": SlashCommand(_save, "PATH", "Add this chat's calls to a cassette"),
    "/clear": SlashCommand(_clear, "", "Forget the whole history"),
    "/exit": SlashCommand(_exit, "", "Leave"),
}
_SYNONYMS = {"/quit": "/exit", "/?": "/help"}


async def interpret(chat: Conversation, text: str) -> ToSend:
    """Handle a message or a slash command. Return the messages to send, if there are any."""
    typed = _COMMAND.fullmatch(text.strip())
    if not typed:
        return chat.with_message(text)
    name = _SYNONYMS.get(typed[1].lower(), typed[1].lower())
    if name not in COMMANDS:
        raise UsageError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    messages = await COMMANDS[name].run(chat, typed[2] or "")
    chat.save()
    return messages
