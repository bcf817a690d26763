"""Showing a chat: its greeting, its turns and its status line."""

import shlex

from relaycli.chat.conversation import Conversation
from relaycli.chat.saved import ChatState
from relaycli.cli.render import figures, output
from relaycli.cli.render.transcript import transcript
from relaycli.cli.render.turn import TurnView, footer, show_sources
from relaycli.core.events import Asked, Said
from relaycli.core.plumbing.text import counted, one_line
from relaycli.core.runtime import CancelToken
from relaycli.core.types import ModelMessage
from relaycli.engine.results import SendResult


class ChatView:
    """Runs a conversation's turns on the screen."""

    def __init__(self, chat: Conversation, *, raw: bool) -> None:
        self.chat = chat
        self.go_on = f"Go on with: relay chat --session {shlex.quote(chat.saved.name)}"
        self._raw = raw
        self._is_in_log = False
        self._shown_warnings: set[str] = set()

    def greet(self) -> None:
        """Name the model and the tools, and show the last turn of a chat that goes on."""
        state, names = self.chat.state, ", ".join(tool.name for tool in self.chat.tools)
        tools = f"tools: {names}" if names else ""
        turns = f"{counted(len(state.turn_starts), 'turn')} so far" if state.messages else ""
        output.note(figures.joined(state.target, tools, turns, "/help for commands"))
        if state.messages:
            output.write(transcript(state.messages[state.turn_starts[-1] :]) + "\n")
            self.tell_of_unfinished_turn()

    def tell_of_unfinished_turn(self) -> None:
        """Say what becomes of a turn that was cancelled or failed, if the last one was."""
        if self.chat.state.is_unanswered:
            output.note("Your message stays for the next turn. /retry sends it, /undo drops it.")
        elif self.chat.state.messages[-1].role == "tool":
            output.note("The steps so far stay. /retry goes on from there.")

    async def take_turn(
        self, messages: list[ModelMessage], cancel: CancelToken | None = None
    ) -> SendResult:
        """Run and show a turn. Each warning is shown once in a chat."""
        events, typed, answer = self.chat.run.events, self.chat.typed, ""
        events.emit(Asked(typed or messages[-1].text))
        try:
            with TurnView(events, stream=output.is_terminal(output.STDOUT), raw=self._raw) as view:
                result = await self.chat.take_turn(messages, cancel=cancel, **view.callbacks)
                answer = result.text
                if answer and not view.has_shown_text:
                    view.text(answer)
        finally:
            self._log(typed, answer)
        show_sources(result)
        for warning in result.warnings:
            if warning not in self._shown_warnings:
                self._shown_warnings.add(warning)
                output.warn(warning)
        output.note(figures.joined(footer(result), _context_share(self.chat)))
        return result

    def _log(self, typed: str, answer: str) -> None:
        """Add a turn to the chat's entry in the log, where a search finds it."""
        pieces = [f"> {typed}" if typed else "", answer]
        if not self._is_in_log:
            pieces.insert(0, self.go_on)
        for piece in filter(None, pieces):
            self.chat.run.events.emit(Said(piece))
        self._is_in_log = True


def tell_what_is_continued(state: ChatState) -> None:
    """Name a conversation by its latest question, since another run may have come between."""
    if state.turn_starts:
        question = state.messages[state.turn_starts[-1]].shown
        output.note(f"Following up on: {one_line(question, 60)}")


def status_line(chat: Conversation) -> str:
    """Format the model, and the tokens, cost and context used so far."""
    bill = chat.run.budget.bill
    return figures.joined(
        chat.state.target,
        figures.usage(bill),
        figures.caching(bill),
        _context_share(chat),
    )


def _context_share(chat: Conversation) -> str:
    return "" if chat.context_used is None else f"{chat.context_used:.0%} of context"
