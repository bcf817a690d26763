"""`relay chat`"""

import shlex
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from relaycli.cassette.store import Cassette
from relaycli.chat.saved import ChatState, SavedChat, route_of
from relaycli.cli import figures, output
from relaycli.cli.chat.conversation import Conversation
from relaycli.cli.chat.loops import converse, follow_script
from relaycli.cli.loop import run_async
from relaycli.cli.options import CassetteOptions, MaxSteps, Model, System, Tools, Yes
from relaycli.cli.questions import ToolApprover
from relaycli.cli.transcript import transcript
from relaycli.core.errors import UsageError
from relaycli.engine.options import SessionOptions
from relaycli.engine.runner import Runner

_STDIN = 0


@dataclass(kw_only=True)
class Command(CassetteOptions):
    """The chat is saved after each turn. /help lists its commands. If stdin is no terminal, each
    line of it is a turn.
    """

    model: Model = None
    system: System = None
    tools: Tools = None
    yes: Yes = False
    max_steps: MaxSteps = None
    session: Annotated[
        str | None, Option("--session", metavar="NAME", help="Start or go on with this chat.")
    ] = None
    resume: Annotated[bool, Option("--continue", "-c", help="Go on with the latest chat.")] = False

    def run(self) -> int:
        saved = self._saved_chat()
        with saved.claimed():
            state = self._state(saved.load() if saved.exists else ChatState())
            self.require_trust()
            # With no cassette named, the chat keeps one of its own for /save.
            with self.open_cassette((saved.cassette_path, "record")) as cassette:
                assert cassette
                return run_async(lambda: self._hold(saved, state, cassette))

    def _saved_chat(self) -> SavedChat:
        if self.session:
            return SavedChat.existing(self.session) if self.resume else SavedChat(self.session)
        if not self.resume:
            return SavedChat.new()
        if chats := SavedChat.latest_first():
            return chats[0]
        raise UsageError("There is no saved chat to continue")

    def _state(self, state: ChatState) -> ChatState:
        """What was saved, under what the options say."""
        if not self.profiles and state.profiles_file:
            self.profiles = Path(state.profiles_file)
        target = self.choose_target(self.model, state.target)
        route = route_of(target, self.config)
        same_target = (target, route) == (state.target, state.route)
        if state.target and not (same_target or self.model):
            raise UsageError(
                f"'{target}' now leads to another server than it did when this chat was saved. "
                f"To go on all the same, pass -m {target}."
            )
        return replace(
            state,
            target=target,
            route=route,
            base_url=self.base_url or (state.base_url if same_target else None),
            api_key_env=self.api_key_env or (state.api_key_env if same_target else None),
            profiles_file=str(self.profiles.resolve()) if self.profiles else None,
            system=state.system if self.system is None else self.system,
            tools=self.tools or state.tools,
        )

    async def _hold(self, saved: SavedChat, state: ChatState, cassette: Cassette) -> int:
        def create_runner(current: ChatState) -> Runner:
            self.base_url, self.api_key_env = current.base_url, current.api_key_env
            return self.runner([current.target], cassette)

        is_attended = output.is_terminal(_STDIN)
        approver = ToolApprover(allow_all=self.yes, may_ask=is_attended)
        settings = SessionOptions(profile=state.target, approve=approver, max_steps=self.max_steps)
        chat = Conversation(saved, state, self.config, cassette, create_runner, settings)
        async with aclosing(chat):
            await chat.use_tools(state.tools)
            if not is_attended:
                return await follow_script(chat)
            _greet(chat)
            code = await converse(chat)
        if saved.exists:
            output.note(f"Go on with: relay chat --session {shlex.quote(saved.name)}")
        return code


def _greet(chat: Conversation) -> None:
    state = chat.state
    tools = f"tools: {', '.join(tool.name for tool in chat.tools)}" if chat.tools else ""
    turns = f"{figures.counted(len(state.turn_starts), 'turn')} so far" if state.messages else ""
    output.note(figures.joined(state.target, tools, turns, "/help for commands"))
    if state.messages:
        output.write(transcript(state.messages[state.turn_starts[-1] :]) + "\n")
