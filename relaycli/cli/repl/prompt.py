"""The line editor."""

import sys
from collections.abc import Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style

from relaycli.chat.conversation import Conversation
from relaycli.chat.saved import SavedChat
from relaycli.cli.render import output
from relaycli.cli.repl.slash import COMMANDS
from relaycli.cli.repl.view import status_line
from relaycli.config.model import Config
from relaycli.core.plumbing.text import printable
from relaycli.engine.toolbox import tool_names
from relaycli.models.backends.registry import provider_names

_RECALLED_CHATS = 20


class _TypedHistory(History):
    """What was typed in the latest chats. It is kept with its chat, and removed with it."""

    def __init__(self, own: SavedChat) -> None:
        super().__init__()
        self._own = own

    def load_history_strings(self) -> Iterator[str]:
        latest = SavedChat.latest_first()[:_RECALLED_CHATS]
        for saved in [self._own, *(each for each in latest if each.name != self._own.name)]:
            yield from reversed(saved.typed())

    def store_string(self, string: str) -> None:
        self._own.add_typed(string)


class _SlashCompleter(Completer):
    def __init__(self, config: Config) -> None:
        self._choices = {
            "/model": [*config.profiles, *(f"{provider}:" for provider in provider_names())],
            "/tools": tool_names(config),
        }

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        command, space, argument = document.text_before_cursor.partition(" ")
        if command.startswith("/") and not space:
            for name in (name for name in COMMANDS if name.startswith(command)):
                yield Completion(name, -len(command), display_meta=COMMANDS[name].summary)
        elif command in ("/file", "/save"):
            yield from PathCompleter(expanduser=True).get_completions(Document(argument), event)
        else:
            word = argument.rpartition(" ")[2]
            choices = self._choices.get(command, ())
            yield from (
                Completion(choice, -len(word)) for choice in choices if choice.startswith(word)
            )


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


class LineEditor:
    """Reads the user's messages, with history, completion and a status line."""

    def __init__(self, chat: Conversation) -> None:
        screen = sys.__stdout__ if output.is_terminal(output.STDOUT) else sys.__stderr__
        self._session: PromptSession[str] = PromptSession(
            [("bold ansigreen", "> ")],
            multiline=True,
            prompt_continuation="  ",
            key_bindings=_keys(),
            history=_TypedHistory(chat.saved),
            completer=_SlashCompleter(chat.project.config),
            reserve_space_for_menu=4,
            bottom_toolbar=lambda: printable(status_line(chat)),
            style=Style.from_dict({"bottom-toolbar": "noreverse ansibrightblack"}),
            output=create_output(screen),
        )

    async def read(self) -> str:
        """Read one message. Ctrl-D raises `EOFError`, and Ctrl-C gives an empty string."""
        try:
            # prompt_toolkit's SIGINT handler would displace the one that cancels turns.
            return await self._session.prompt_async(handle_sigint=False)
        except KeyboardInterrupt:
            return ""
