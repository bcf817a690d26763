"""The chat's slash commands."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio

from relaycli.chat.conversation import Conversation
from relaycli.chat.export import MARKDOWN_SUFFIXES, save_calls, save_markdown
from relaycli.cli.render import figures, output
from relaycli.cli.render.turn import TurnView
from relaycli.cli.repl import desktop
from relaycli.cli.repl.view import status_line
from relaycli.cli.signals import interruptible
from relaycli.core.code_blocks import first_code_block
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.text import counted, file_size, one_line
from relaycli.core.types import ModelMessage
from relaycli.engine.toolbox import tool_names
from relaycli.files.documents.reading import InputReader
from relaycli.files.given import GivenFile, read_given

# Not a path such as /etc/hosts, which is a message.
_COMMAND = re.compile(r"(/[a-zA-Z?]+)(?:\s+(.*))?", re.DOTALL)
_SIGNAL_SECONDS = 0.05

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
    attach(chat, [_path(name, "/file")])


def attach(chat: Conversation, sources: Sequence[Path], *, is_quiet: bool = False) -> None:
    """Read files, folders and patterns for the next message."""
    reader = InputReader(on_loss=lambda name, loss: output.warn(f"{name}: {loss}"))
    cassette = chat.named_cassette
    files = read_given(sources, reader, output.note, [cassette] if cassette else [])
    chat.attach(files)
    if not is_quiet:
        _say(f"{_described(files)} with your next message.")


def _described(files: Sequence[GivenFile]) -> str:
    if len(files) > 1:
        return f"{len(files):,} files ({file_size(sum(file.size for file in files))}) go"
    [file] = files
    if isinstance(file.content, str):
        return f"{file.name} ({counted(file.size, 'character')}) goes"
    return f"{file.content.label} goes"


async def _retry(chat: Conversation, _: str) -> ToSend:
    return chat.retry_messages()


async def _undo(chat: Conversation, _: str) -> None:
    chat.undo()
    _say("The last turn is forgotten.")


async def _usage(chat: Conversation, _: str) -> None:
    turns = counted(len(chat.state.turn_starts), "turn")
    _say(figures.joined(status_line(chat), turns, counted(chat.run.budget.bill.calls, "call")))


async def _save(chat: Conversation, name: str) -> None:
    path = _path(name, "/save")
    if path.suffix.lower() in MARKDOWN_SUFFIXES:
        save_markdown(chat, path)
        _say(f"Saved {path}.")
    else:
        save_calls(chat, path)
        _say(f"Saved. Play it with: relay replay {name}")


async def _edit(chat: Conversation, _: str) -> ToSend:
    last = chat.last_message
    before = last.text if last else ""
    with interruptible():
        text = desktop.edited(before)
        await anyio.sleep(_SIGNAL_SECONDS)  # A Ctrl-C that was the editor's must not end the chat.
    if not text.strip() or text == before.rstrip("\r\n"):
        _say("Nothing was changed.")
        return None
    _say(f"> {one_line(text, 200)}")
    return chat.change_last_message(text) if last else chat.add_message(text)


async def _copy(chat: Conversation, what: str) -> None:
    if what not in ("", "code"):
        raise UsageError("/copy takes nothing, or the word code")
    answers = [each.text for each in chat.state.messages if each.role == "assistant" and each.text]
    if not answers:
        raise UsageError("There is no answer yet")
    text = first_code_block(answers[-1]) if what else answers[-1]
    if text is None:
        raise UsageError("The last answer has no code block")
    _say(desktop.copy(text))


async def _compact(chat: Conversation, _: str) -> None:
    with interruptible() as cancel, TurnView(chat.run.events, stream=False):
        count = await chat.compact(cancel)
    output.note(chat.state.summary)
    _say(f"From now on, this summary is sent in place of the first {counted(count, 'turn')}.")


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
    "/file": SlashCommand(_file, "PATH", "Send a file, a folder or a glob with the next message"),
    "/retry": SlashCommand(_retry, "", "Get a new answer to the last message"),
    "/edit": SlashCommand(_edit, "", "Change the last message in $EDITOR, and send it again"),
    "/undo": SlashCommand(_undo, "", "Forget the last turn"),
    "/copy": SlashCommand(_copy, "[code]", "Copy the last answer, or its first code block"),
    "/compact": SlashCommand(_compact, "", "Replace the older turns by a summary"),
    "/usage": SlashCommand(_usage, "", "Show tokens and cost"),
    "/save": SlashCommand(_save, "FILE", "Export to FILE.md, or add the calls to a cassette"),
    "/clear": SlashCommand(_clear, "", "Forget the whole history"),
    "/exit": SlashCommand(_exit, "", "Leave"),
}
_SYNONYMS = {"/quit": "/exit", "/?": "/help"}


async def interpret(chat: Conversation, text: str) -> ToSend:
    """Handle a message or a slash command. Return the messages to send, if there are any."""
    typed = _COMMAND.fullmatch(text.strip())
    if not typed:
        return chat.add_message(text)
    name = _SYNONYMS.get(typed[1].lower(), typed[1].lower())
    if name not in COMMANDS:
        raise UsageError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    messages = await COMMANDS[name].run(chat, typed[2] or "")
    chat.save()
    return messages
