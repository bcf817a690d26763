"""Showing a chat: its greeting, its turns and its status line."""

from relaycli.chat.conversation import Conversation
from relaycli.cli.render import figures, output
from relaycli.cli.render.transcript import transcript
from relaycli.cli.render.turn import TurnView, footer, show_sources
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import CancelToken
from relaycli.core.types import ModelMessage
from relaycli.engine.results import SendResult


class ChatView:
    """Runs a conversation's turns on the screen."""

    def __init__(self, chat: Conversation) -> None:
        self.chat = chat
        self._shown_warnings: set[str] = set()

    def greet(self) -> None:
        """Name the model and the tools, and show the last turn of a chat that goes on."""
        state, names = self.chat.state, ", ".join(tool.name for tool in self.chat.tools)
        tools = f"tools: {names}" if names else ""
        turns = f"{counted(len(state.turn_starts), 'turn')} so far" if state.messages else ""
        output.note(figures.joined(state.target, tools, turns, "/help for commands"))
        if state.messages:
            output.write(transcript(state.messages[state.turn_starts[-1] :]) + "\n")

    async def take_turn(
        self, messages: list[ModelMessage], cancel: CancelToken | None = None
    ) -> SendResult:
        """Run and show a turn. Each warning is shown once in a chat."""
        with TurnView(self.chat.run.events, stream=output.is_terminal(output.STDOUT)) as view:
            result = await self.chat.take_turn(messages, cancel=cancel, **view.callbacks)
            if result.text and not view.has_shown_text:
                view.text(result.text)
        show_sources(result)
        for warning in result.warnings:
            if warning not in self._shown_warnings:
                self._shown_warnings.add(warning)
                output.warn(warning)
        output.note(figures.joined(footer(result), _context_share(self.chat)))
        return result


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
